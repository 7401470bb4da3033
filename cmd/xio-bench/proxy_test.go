package main

import (
	"context"
	"math"
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A fault strikes one connection, at a byte of one direction.
type fault struct {
	toServer  bool
	at        int
	flip, cut bool
}

// A proxy forwards TCP connections to a test's server, with a fault for each.
type proxy struct {
	uri         string
	forwarded   atomic.Int64
	cuts, flips atomic.Int64
}

func startProxy(t *testing.T, serverURI string, next func() fault) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{uri: "tcp://" + listener.Addr().String()}
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", strings.TrimPrefix(serverURI, "tcp://"))
			if err != nil {
				client.Close()
				continue
			}
			var up, down fault
			if next != nil {
				if up = next(); !up.toServer {
					up, down = down, up
				}
			}
			go p.pump(server, client, up)
			go p.pump(client, server, down)
		}
	})
	t.Cleanup(func() {
		listener.Close()
		accepting.Wait()
	})
	return p
}

func (p *proxy) pump(to, from net.Conn, f fault) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 8<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		struck := 0 <= f.at && f.at < n
		switch {
		case struck && f.flip:
			p.flips.Add(1)
			buffer[f.at] ^= 1 << (f.at % 8)
			if f.cut { // A damaged length may leave the reader waiting, which a cut ends sooner than its timer.
				_ = from.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
			}
		case struck && f.cut:
			p.cuts.Add(1)
			_, _ = to.Write(buffer[:f.at]) // The connection ends either way.
			return
		}
		f.at -= n
		p.forwarded.Add(int64(n))
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

type footprint struct{ heap, objects, mapped, goroutines int64 }

func TestNothingIsLostThroughAThousandCuts(t *testing.T) {
	const cuts, settled = 1000, 200
	s := startServer(t, defaultLimits)
	endpoint := newTestEndpoint(t, defaultMode)
	// A sample may catch a dying link with its buffers, so each footprint is the least of ten.
	weigh := func(least *footprint) {
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties every sync.Pool.
		runtime.ReadMemStats(&memory)
		least.heap = min(least.heap, int64(memory.HeapAlloc))
		least.objects = min(least.objects, int64(memory.HeapObjects))
		least.mapped = min(least.mapped, s.Pool.Stats().Mapped+endpoint.Pool().Stats().Mapped)
		least.goroutines = min(least.goroutines, int64(runtime.NumGoroutine()))
	}

	ctx, finish := context.WithCancel(t.Context())
	defer finish()
	early := footprint{math.MaxInt64, math.MaxInt64, math.MaxInt64, math.MaxInt64}
	late := early
	var self atomic.Pointer[proxy]
	random := rand.New(rand.NewPCG(1, 2))
	p := startProxy(t, s.uri, func() fault {
		switch done := self.Load().cuts.Load(); {
		case done >= cuts:
			finish()
			return fault{}
		case done%10 != 0:
		case done >= cuts-100:
			weigh(&late)
		case done >= settled && done < settled+100:
			weigh(&early)
		}
		// Most connections carry several messages. Some die in the handshake, though not the first.
		f := fault{toServer: random.IntN(2) == 0, at: 8<<10 + random.IntN(24<<10), cut: true, flip: random.IntN(4) == 0}
		if self.Load().cuts.Load() > 0 && !f.flip && random.IntN(50) == 0 {
			f.at = random.IntN(200)
		}
		return f
	})
	self.Store(p)

	w := workload{plan: plan{mode: defaultMode, Op: opCall, Size: 1500, ReplySize: 1500, Depth: 16, Verify: true}, Connections: 1}
	r, err := measure(ctx, endpoint, route{uris: []string{p.uri}, noUpgrade: true}, w, span{duration: 5 * time.Minute}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%d calls through %d cuts and %d flipped bits, with %d reconnects; after %d cuts %+v, at the end %+v",
		r.Ops, p.cuts.Load(), p.flips.Load(), r.Reconnects, settled, early, late)
	if p.cuts.Load() < cuts || p.flips.Load() < 100 || r.Reconnects < cuts || r.Ops < cuts || r.Errors+r.Lost+r.Duplicated+r.Corrupt != 0 {
		t.Errorf("got %+v", r)
	}
	// Buffers grow with the bursts that timing brings, so the count of objects is the finer test:
	// it shows a leak of one for each reconnect.
	if late.heap > early.heap+1<<20 || late.objects > early.objects+500 || late.mapped > early.mapped+4<<20 || late.goroutines > early.goroutines+20 {
		t.Errorf("the footprint grew from %+v to %+v", early, late)
	}
}

func TestVerifyCatchesWhatChecksumsWouldHave(t *testing.T) {
	for flags, toServer := range map[string]bool{
		"--size 15K": true, "--reply-size 15K": false,
		"--size 15K --api messenger": true, "--reply-size 15K --api messenger --style blocking": false,
		"--size 15K --op write": true, "--size 15K --op read": false,
	} {
		t.Run(flags, func(t *testing.T) {
			p := startProxy(t, startServer(t, defaultLimits).uri, func() fault { return fault{toServer: toServer, at: 10_000, flip: true} })
			line := "run " + p.uri + " --no-upgrade --no-crc --verify --count 1 --json " + flags
			if r := invoke(t.Context(), line).expect(t, exitFailed, "1 corrupt").result(t); r.Corrupt != 1 || r.Ops != 1 {
				t.Errorf("got %+v", r)
			}
		})
	}
}
