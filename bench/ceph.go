package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/bench/internal/rig"
)

// cephRates are rough operations a second, since Ceph's client takes a count.
var cephRates = map[string]float64{"c": 8000, "d": 1000}

// underCephClient measures the CPU that a server spends on ceph_perf_msgr_client's calls:
// xio-bench's, or for kindPeer Ceph's own. That client sleeps on every reply, so the rate
// says nothing.
func underCephClient(workload string, k kind) contender {
	w := rig.Workloads[workload]
	size, _, _ := strings.Cut(w.Title, ",")
	c, start := contender{id: id{"Serving Ceph's client, " + size, "goxio over msgr2"}, kind: k}, startGoxioOSD
	if k == kindPeer {
		c.name, start = "ceph_perf_msgr_server", startCephServer
	}
	c.run = func(ctx context.Context, l *lab) (f rig.Figures, err error) {
		client, err := l.cephCommand("ceph_perf_msgr_client")
		if err != nil {
			return f, err
		}
		ctx, cancel := l.bounded(ctx)
		defer cancel()
		server, addr, err := start(ctx, l)
		if err != nil {
			return f, err
		}
		defer func() {
			cancel()
			_ = server.Wait() // It was told to end.
		}()

		count := 1 + int(l.duration.Seconds()*cephRates[workload])
		before, errBefore := cpuTime(server.Process.Pid)
		// One job, depth 8, no pause.
		_, err = output(ctx, append(client, addr, "1", "8", strconv.Itoa(count), "0", strconv.Itoa(w.Request), "--no-mon-config")...)
		after, errAfter := cpuTime(server.Process.Pid)
		f.ServerCPUPerOp = float64(after-before) / float64(count)
		return f, errors.Join(err, errBefore, errAfter)
	}
	return c
}

// cephCommand returns the words that run a program of Ceph 20, where `make interop` unpacks it.
func (l *lab) cephCommand(name string) ([]string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	tree := filepath.Join(cache, "goxio", "ceph-sid")
	if _, err := os.Stat(filepath.Join(tree, ".complete")); err != nil || os.Geteuid() != 0 {
		return nil, fmt.Errorf("%w: it needs root, and the Ceph 20 that make interop unpacks", errUnavailable)
	}
	return []string{filepath.Join(root, "scripts/ceph-root"), "run", tree, l.dir, name}, nil
}

func startGoxioOSD(ctx context.Context, l *lab) (*exec.Cmd, string, error) {
	file, err := l.binary(ctx, xioBench)
	if err != nil {
		return nil, "", err
	}
	server := command(ctx, file, "serve", "v2:127.0.0.1:0")
	line, err := rig.FirstLine(server)
	return server, strings.TrimPrefix(line, "listening on "), err
}

func startCephServer(ctx context.Context, l *lab) (*exec.Cmd, string, error) {
	words, err := l.cephCommand("ceph_perf_msgr_server")
	if err != nil {
		return nil, "", err
	}
	// It cannot report a port that it picked.
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	addr := free.Addr().String()
	server := command(ctx, append(words, "v2:"+addr, "1", "0", "--no-mon-config")...) // One worker, no pause.
	if err := errors.Join(free.Close(), server.Start()); err != nil {
		return nil, "", err
	}
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			return server, "v2:" + addr, conn.Close()
		}
	}
	return nil, "", errors.Join(errors.New("ceph_perf_msgr_server never listened"), server.Wait())
}

// cpuTime reads another process's CPU clock, whose id Linux derives from the process's.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano()), err
}
