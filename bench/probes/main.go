// Probes measures what xio-bench has no flags for, between two processes, and prints one
// JSON object.
//
//	go run ./probes PROBE DURATION
//
// See probes for their names.
package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/goxio/goxio/bench/internal/rig"
	"github.com/goxio/goxio/test/rdmalab"
	"github.com/goxio/goxio/xio"
)

const loopback = "tcp://127.0.0.1:0"

type probe struct {
	config  xio.Config
	rdma    bool
	measure func(*client) (rig.Figures, error)
}

// twoLargeCalls lets a completion queue the next 64 MiB call behind the one in flight.
var twoLargeCalls = xio.Config{SendQueueBytes: 256 << 20}

var probes = map[string]probe{
	"idle":           {measure: idleSockets},
	"sessions-1000":  {measure: manySessions(1000, 1000)},
	"sessions-10000": {measure: manySessions(10000, 10000)},
	"sessions-tenth": {measure: manySessions(10000, 1000)},
	"stream-alone":   {measure: stream(false), config: twoLargeCalls},
	"stream-beside":  {measure: stream(true), config: twoLargeCalls},
	"links-100":      {measure: manyLinks(100)},
	"links-1000":     {measure: manyLinks(1000)},
	"stalled-0":      {measure: besideStalled(0)},
	"stalled-100":    {measure: besideStalled(100)},
	"round-trips":    {measure: roundTrips},
	"gigabit-calls":  {measure: callsOnGigabit},
	"gigabit-stream": {measure: streamOnGigabit},
	"rdma-small":     {measure: verbsCounts("b"), rdma: true, config: xio.Config{Poll: xio.NoPoll}},
	"rdma-large":     {measure: verbsCounts("d"), rdma: true},
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 || probes[os.Args[1]].measure == nil {
		log.Fatalf("usage: probes PROBE DURATION; the probes are %v", slices.Sorted(maps.Keys(probes)))
	}
	if err := probes[os.Args[1]].run(os.Args[2]); err != nil {
		log.Fatal("probes: ", err)
	}
}

func (p probe) run(length string) error {
	duration, err := time.ParseDuration(length)
	if err != nil {
		return err
	}
	listenOn, options := loopback, ""
	if p.rdma {
		if !rdmalab.InGuest() {
			return errors.New("this probe uses the guest's addresses: run it through scripts/rdma-vm")
		}
		listenOn, options = "rdma://192.0.2.2:0", "?from=192.0.2.1"
	}
	endpoint, err := xio.New(p.config)
	if err != nil {
		return err
	}
	return rig.Program{
		Serve: func() (string, error) {
			addr, err := serve(endpoint, listenOn)
			messengerAddr, messengerErr := serveMessenger(endpoint)
			return addr + " " + messengerAddr, errors.Join(err, messengerErr)
		},
		Measure: func(addrs string) (rig.Figures, error) {
			addr, messengerAddr, _ := strings.Cut(addrs, " ")
			defer endpoint.Close()
			c := &client{endpoint: endpoint, addr: addr + options, messengerAddr: messengerAddr, duration: duration}
			if c.first, err = endpoint.Dial(context.Background(), c.addr); err != nil {
				return rig.Figures{}, err
			}
			return p.measure(c)
		},
	}.Run()
}
