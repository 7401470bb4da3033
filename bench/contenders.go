package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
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

func goxio(transport, workload string, flags ...string) contender {
	name := strings.Join(append([]string{"goxio"}, flags...), " ")
	name += map[string]string{"v2": " over msgr2", "tls": " over TLS"}[transport]
	return contender{id: id{heat(transport, workload), name}, run: func(ctx context.Context, l *lab) (rig.Figures, error) {
		return l.figures(ctx, nil, xioBench, runArgs(l, transport, workload, flags)...)
	}}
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

func peersOn(transport, workload string) (all []contender) {
	if transport == "tcp" {
		for _, p := range [][2]string{{"grpc-unary", "gRPC-Go, unary"}, {"grpc-stream", "gRPC-Go, stream"}, {"drpc-stream", "drpc, stream"}} {
			all = append(all, contender{id: id{heat(transport, workload), p[1]}, kind: kindPeer, run: func(ctx context.Context, l *lab) (rig.Figures, error) {
				return l.figures(ctx, nil, peers, p[0], workload, l.duration.String())
			}})
		}
	}
	return append(all, ucx(transport, workload))
}

// probe runs for turns times the length of a turn.
func probe(heat, name, probe string, turns int) contender {
	return contender{id: id{heat, name}, run: func(ctx context.Context, l *lab) (rig.Figures, error) {
		return l.figures(ctx, nil, probes, probe, (time.Duration(turns) * l.duration).String())
	}}
}

// idleProbe lasts for two whole rounds of keepalives.
func idleProbe() contender {
	c := probe("1,000 idle TCP sockets", "goxio", "idle", 20)
	c.once = true
	return c
}

func guestProbe(workload, probe string) contender {
	return contender{id: id{fmt.Sprintf("RDMA in the guest, %s", rig.Workloads[workload].Title), "goxio"}, once: true,
		run: func(ctx context.Context, l *lab) (rig.Figures, error) {
			return l.figures(ctx, []string{filepath.Join(root, "scripts/rdma-vm")}, rdmaProbes, probe, (8 * l.duration).String())
		}}
}
