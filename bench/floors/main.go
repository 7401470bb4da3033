// Floors measures what two Go processes on this machine reach with no library
// between them: the least work that each workload needs. It prints one JSON object.
//
//	go run ./floors FLOOR WORKLOAD [DURATION]
//
// Floors: frame, call, bulk, shm. The TCP ones take the options +crc, +tls and
// (but for call) +spin, as in frame+crc. Workloads: a, b, c, d; see workloads.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

type workload struct{ request, reply, depth int }

var workloads = map[string]workload{
	"a": {64, 64, 1},
	"b": {64, 64, 64},
	"c": {4096, 16, 64},
	"d": {1 << 20, 16, 8},
}

// A trial is one floor under one workload, on either side of the connection.
type trial struct {
	workload
	crc, spin, tls bool
	serving        bool
	conn           *net.TCPConn
	shared         *os.File

	phase     atomic.Int32
	ops       atomic.Int64
	latencies []time.Duration
}

const (
	warming = iota
	measuring
	finished
)

var floors = map[string]struct{ server, client func(*trial) }{
	"frame": {(*trial).serveFrames, (*trial).pipelineFrames},
	"call":  {(*trial).serveFrames, (*trial).callFrames},
	"bulk":  {(*trial).serveBulk, (*trial).sendBulk},
	"shm":   {(*trial).serveRing, (*trial).sendRing},
}

const clientAddrEnv = "FLOORS_CLIENT"

func main() {
	log.SetFlags(0)
	const usage = "usage: floors frame|call|bulk|shm[+crc][+tls][+spin] a|b|c|d [DURATION]"
	if len(os.Args) < 3 {
		log.Fatal(usage)
	}
	words := strings.Split(os.Args[1], "+")
	floor, knownFloor := floors[words[0]]
	load, knownLoad := workloads[os.Args[2]]
	if !knownFloor || !knownLoad {
		log.Fatal(usage)
	}
	t := &trial{workload: load, crc: slices.Contains(words, "crc"), spin: slices.Contains(words, "spin"), tls: slices.Contains(words, "tls")}

	if addr := os.Getenv(clientAddrEnv); addr != "" {
		t.conn, t.shared = must(net.Dial("tcp", addr)).(*net.TCPConn), os.NewFile(3, "rings")
		go func() { // A spinning server must not outlive its client.
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(0)
		}()
		t.serving = true
		floor.server(t)
		return
	}

	duration := 1500 * time.Millisecond
	if len(os.Args) > 3 {
		duration = must(time.ParseDuration(os.Args[3]))
	}
	server := t.startServer()
	result := t.measure(floor.client, duration)
	check(server.Process.Kill())
	_ = server.Wait()
	fmt.Println(string(must(json.Marshal(result))))
}

func (t *trial) startServer() *exec.Cmd {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.shared = must(os.CreateTemp("/dev/shm", "floors"))
	check(os.Remove(t.shared.Name()))
	check(t.shared.Truncate(sharedSize))

	cmd := exec.Command(must(os.Executable()), os.Args[1:]...)
	cmd.Env = append(os.Environ(), clientAddrEnv+"="+listener.Addr().String())
	cmd.ExtraFiles, cmd.Stderr = []*os.File{t.shared}, os.Stderr
	must(cmd.StdinPipe())
	check(cmd.Start())
	t.conn = must(listener.Accept()).(*net.TCPConn)
	return cmd
}

func (t *trial) measure(client func(*trial), duration time.Duration) map[string]any {
	if t.depth == 1 {
		t.latencies = make([]time.Duration, 16<<20)
		clear(t.latencies) // Take the page faults now.
		t.latencies = t.latencies[:0]
	}
	var running sync.WaitGroup
	running.Go(func() { client(t) })
	time.Sleep(150 * time.Millisecond)
	t.phase.Store(measuring)
	start := time.Now()
	time.Sleep(duration)
	t.phase.Store(finished)
	elapsed := time.Since(start)
	running.Wait()

	rate := float64(t.ops.Load()) / elapsed.Seconds()
	result := map[string]any{"ops_per_sec": int64(rate), "bytes_per_sec": int64(rate) * int64(t.request)}
	if n := len(t.latencies); n > 0 {
		slices.Sort(t.latencies)
		result["latency_ns"] = map[string]time.Duration{"p50": t.latencies[n/2], "p99": t.latencies[n*99/100]}
	}
	return result
}

// repeat runs op until the trial ends. At depth 1 it also times each one.
func (t *trial) repeat(op func()) {
	var count int64
	epoch := time.Now()
	for phase := t.phase.Load(); phase != finished; phase = t.phase.Load() {
		if phase == measuring {
			count++
		}
		if phase == warming || len(t.latencies) == cap(t.latencies) {
			op()
			continue
		}
		start := time.Since(epoch)
		op()
		t.latencies = append(t.latencies, time.Since(epoch)-start)
	}
	t.ops.Add(count)
}

func payload(n int) []byte {
	p := make([]byte, n)
	for i := range p {
		p[i] = byte(i * 7)
	}
	return p
}

func check(err error) {
	if err != nil {
		log.Fatal("floors: ", err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
