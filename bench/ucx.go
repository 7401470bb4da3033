package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/goxio/goxio/bench/internal/rig"
)

// ucxPair runs both ends of ucx_perftest. Its server listens on every address, so this runs
// in a network namespace that holds only loopback. The arguments are the two CPUs, then
// the client's flags.
const ucxPair = `
ip link set lo up
ucx_perftest -p 13337 -c "$1" >/dev/null &
trap 'kill $! 2>/dev/null || true' EXIT
until [[ $(ss -Hltn 'sport = 13337') ]]; do kill -0 $!; sleep 0.01; done
ucx_perftest 127.0.0.1 -p 13337 -c "$2" -f -v "${@:3}"
wait
`

// ucxRates are rough operations a second, since ucx_perftest takes a count and no duration.
var ucxRates = map[string]map[string]float64{
	"tcp": {"a": 60e3, "b": 160e3, "c": 70e3, "d": 3e3},
	"shm": {"a": 2e6, "b": 6e6, "c": 2e6, "d": 9e3},
}

func ucx(transport, workload string) contender {
	w := rig.Workloads[workload]
	c := contender{id: id{heat(transport, workload), "UCX"}, kind: kindPeer, unlike: "one-way messages, with no replies"}
	test := []string{"-t", "ucp_am_bw", "-O", strconv.Itoa(w.Depth)}
	if w.Depth == 1 {
		c.unlike, test = "twice its half round trip", []string{"-t", "ucp_am_lat"}
	}
	settings := []string{"UCX_TLS=posix,cma"}
	if transport == "tcp" {
		settings = []string{"UCX_TLS=tcp", "UCX_NET_DEVICES=lo"}
		if workload == "d" {
			settings = append(settings, "UCX_TCP_TX_SEG_SIZE=256k", "UCX_TCP_RX_SEG_SIZE=256k")
		}
	}
	c.run = func(ctx context.Context, l *lab) (rig.Figures, error) {
		if _, err := exec.LookPath("ucx_perftest"); err != nil || len(l.cpus) < 2 {
			return rig.Figures{}, fmt.Errorf("%w: it needs ucx_perftest (scripts/setup ucx) and two cores", errUnavailable)
		}
		words := []string{"unshare", "--net"}
		if os.Geteuid() != 0 {
			words = append(words, "--map-root-user")
		}
		words = append(append(words, "env", "PATH="+os.Getenv("PATH")+":/usr/sbin"), settings...)
		count := func(seconds float64) string { return strconv.Itoa(1 + int(seconds*ucxRates[transport][workload])) }
		words = append(words, "bash", "-ec", ucxPair, "ucx", l.cpus[0], l.cpus[1],
			"-s", strconv.Itoa(w.Request), "-n", count(l.duration.Seconds()), "-w", count(min(rig.Warmup, l.duration).Seconds()))
		ctx, cancel := l.bounded(ctx)
		defer cancel()
		text, err := output(ctx, append(words, test...)...)
		if err != nil {
			return rig.Figures{}, fmt.Errorf("%w %s", err, text)
		}
		return parseUCX(string(text), w)
	}
	return c
}

// parseUCX reads the line of figures: iterations, latency in microseconds (median, recent,
// overall), bandwidth (recent, overall) and messages a second (recent, overall).
func parseUCX(text string, w rig.Workload) (f rig.Figures, err error) {
	for line := range strings.Lines(text) {
		var n, median, other, rate float64
		if _, err := fmt.Sscan(strings.ReplaceAll(line, ",", " "), &n, &median, &other, &other, &other, &other, &other, &rate); err != nil {
			continue
		}
		if f.OpsPerSec = rate; w.Depth == 1 {
			f.OpsPerSec, f.Latency.P50 = rate/2, 2*median*1e3
		}
		f.BytesPerSec = f.OpsPerSec * float64(w.Request)
		return f, nil
	}
	return f, fmt.Errorf("no figures in the output of ucx_perftest: %q", text)
}
