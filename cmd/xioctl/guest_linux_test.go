package main

import (
	"context"
	"fmt"
	"testing"

	"github.com/goxio/goxio/test/rdmalab"
	"github.com/goxio/goxio/xio"
)

func TestDoctorAndPingInGuest(t *testing.T) {
	lab := rdmalab.Guest(t)
	doctor := func() string {
		status, text := xioctl(t, "doctor")
		return fmt.Sprintf("%sstatus %d", text, status)
	}
	await(t, doctor, `ok +\w+\d/1 +ACTIVE, Ethernet, .* on \w+`, `ok +\w+\d/1 +windows: `+either(lab.Windows, "yes", "no")+`; .* remote reads and writes`,
		`ok +rdma-core`, `status 0`)
	addr := lab.Addr(0)
	uri := newNode(t, xio.Config{}).serve(echo, loopback, addr.String())
	expect(t, ping(t, uri), `path +rdma://.*the best that the peer offered`, `3 round trips`, `status 0`)

	// The server offers a port on which nothing listens.
	addr.Port = 9
	cfg := xio.ListenConfig{Accept: func(_ context.Context, o *xio.Offer) error {
		o.Portals = append(o.Portals, addr.String())
		return nil
	}}
	uri = must(newNode(t, xio.Config{}).ListenWith(t.Context(), cfg, loopback)).Addrs()[0]
	expect(t, ping(t, uri), `upgrade +failed: rdma://.*rejected`, `path +tcp://`, `status 0`)

	lab.SetPort(2, false)
	await(t, doctor, `warn +\w+\d/1 +DOWN.*\n +remedy: .*ip link set \w+ up`)
}
