package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/goxio/goxio/bench/internal/rig"
)

type kind int

const (
	kindGoxio kind = iota
	kindFloor
	kindPeer
)

// An id names one program at one piece of work. The programs of a heat take turns.
type id struct{ heat, name string }

// A contender measures its program once per call of run.
type contender struct {
	id
	kind kind
	// unlike says how its work differs from that of its heat, if it does.
	unlike string
	// once is set where a turn is long and its figures do not drift.
	once bool
	run  func(context.Context, *lab) (rig.Figures, error)
}

// heat names a transport under one of the floors' workloads.
func heat(transport, workload string) string {
	name := "TCP"
	if transport == "shm" {
		name = "shm"
	}
	return name + ", " + rig.Workloads[workload].Title
}

var over = map[string]string{"v2": " over msgr2", "v1": " over msgr1", "tls": " over TLS"}

func goxio(transport, workload string, flags ...string) contender {
	name := strings.Join(append([]string{"goxio"}, flags...), " ")
	name += over[transport]
	return contender{id: id{heat(transport, workload), name}, run: func(ctx context.Context, l *lab) (rig.Figures, error) {
		return l.figures(ctx, nil, xioBench, runArgs(l, transport, workload, flags)...)
	}}
}

// everyday is the call that programs write: blocking, on the messenger, with a timeout and plain slices.
func everyday(transport, workload string, flags ...string) contender {
	c := goxio(transport, workload, append([]string{"--api", "messenger", "--style", "blocking", "--timeout", "10s", "--plain"}, flags...)...)
	c.name = strings.Join(append([]string{"goxio, everyday"}, flags...), " ") + over[transport]
	return c
}

// onBusyHost runs c beside a process that spins on each core.
func onBusyHost(c contender) contender {
	run := c.run
	c.heat += ", on a busy host"
	c.run = func(ctx context.Context, l *lab) (rig.Figures, error) {
		rivals, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		for _, cpu := range l.cpus {
			running.Go(func() { _ = command(rivals, "taskset", "-c", cpu, "sh", "-c", "while :; do :; done").Run() }) // it ends by a signal
		}
		return run(ctx, l)
	}
	return c
}

// inHeat moves c to another heat, under another name.
func inHeat(heat, name string, c contender) contender {
	c.id = id{heat, name}
	return c
}

func oneCore(transport, workload string, flags ...string) contender {
	c := goxio(transport, workload, flags...)
	c.heat += ", on one core"
	c.run = func(ctx context.Context, l *lab) (rig.Figures, error) {
		return l.figures(ctx, []string{"taskset", "-c", l.cpus[0]}, xioBench, runArgs(l, transport, workload, flags)...)
	}
	return c
}

func runArgs(l *lab, transport, workload string, flags []string) []string {
	w := rig.Workloads[workload]
	return append([]string{"run", transport, "--json", "--metrics=" + strconv.FormatBool(l.metrics), "--duration", l.duration.String(), "--warmup", rig.Warmup.String(),
		"--size", strconv.Itoa(w.Request), "--reply-size", strconv.Itoa(w.Reply), "--depth", strconv.Itoa(w.Depth)}, flags...)
}

func floor(name, workload string) contender {
	return contender{id: id{heat(name, workload), "floor " + name}, kind: kindFloor, run: func(ctx context.Context, l *lab) (rig.Figures, error) {
		return l.figures(ctx, nil, floors, name, workload, l.duration.String())
	}}
}

var peerNames = map[string]string{
	"grpc-unary": "gRPC-Go, unary", "grpc-tls": "gRPC-Go, unary over TLS", "grpc-stream": "gRPC-Go, stream",
	"drpc-unary": "drpc, unary", "drpc-stream": "drpc, stream",
}

func peer(name, workload string) contender {
	return contender{id: id{heat("tcp", workload), peerNames[name]}, kind: kindPeer, run: func(ctx context.Context, l *lab) (rig.Figures, error) {
		return l.figures(ctx, nil, peers, name, workload, l.duration.String())
	}}
}

func peersOn(transport, workload string) (all []contender) {
	if transport == "tcp" {
		all = []contender{peer("grpc-unary", workload), peer("grpc-stream", workload), peer("drpc-stream", workload)}
	}
	return append(all, ucx(transport, workload))
}

// once is for a probe whose turn is long.
func once(c contender) contender {
	c.once = true
	return c
}

// probe runs for turns times the length of a turn.
func probe(heat, name, probe string, turns int) contender {
	return contender{id: id{heat, name}, run: func(ctx context.Context, l *lab) (rig.Figures, error) {
		return l.figures(ctx, nil, probes, probe, (time.Duration(turns) * l.duration).String())
	}}
}

func guestProbe(workload, probe string) contender {
	return contender{id: id{fmt.Sprintf("RDMA in the guest, %s", rig.Workloads[workload].Title), "goxio"}, once: true,
		run: func(ctx context.Context, l *lab) (rig.Figures, error) {
			return l.figures(ctx, []string{filepath.Join(root, "scripts/rdma-vm")}, rdmaProbes, probe, (8 * l.duration).String())
		}}
}
