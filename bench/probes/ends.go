package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/goxio/goxio/bench/internal/rig"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/xio"
)

// A request with one of these headers asks for the server's usage. Others get their reply.
const (
	askUsage        = "usage"
	askSettledUsage = "settled"
	askSized        = "sized" // a reply of the size with which the data starts
)

// usage is what a process has spent, and what it holds.
type usage struct {
	CPU, Allocs, Resident float64
	Verbs                 verbs.Counts
}

// readUsage first returns garbage to the system, if settle is set.
func readUsage(settle bool) (u usage, err error) {
	if settle {
		debug.FreeOSMemory()
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var self syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &self); err != nil {
		return u, err
	}
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return u, err
	}
	var mapped, resident int
	_, err = fmt.Sscan(string(statm), &mapped, &resident)
	return usage{
		CPU:      float64(self.Utime.Nano() + self.Stime.Nano()),
		Allocs:   float64(memory.Mallocs),
		Resident: float64(resident * os.Getpagesize()),
		Verbs:    verbs.SystemCounts(),
	}, err
}

func serve(endpoint *xio.Endpoint, uri string) (string, error) {
	reply := xio.Message{Data: xio.Plain(make([]byte, 64))}
	// A reply fails only when the client has gone.
	listener, err := endpoint.Listen(context.Background(), xio.Handler{Inline: true, Message: func(r *xio.Request) {
		if len(r.Header) == 0 {
			_ = r.Reply(reply)
			return
		}
		if string(r.Header) == askSized {
			_ = r.Reply(xio.Message{Data: xio.Plain(zeros[:binary.LittleEndian.Uint32(r.Data[0].Bytes)])})
			return
		}
		r.Retain()
		go func() {
			defer r.Release()
			u, readErr := readUsage(string(r.Header) == askSettledUsage)
			if body, err := json.Marshal(u); err != nil || readErr != nil {
				_ = r.Fail(errors.Join(readErr, err))
			} else {
				_ = r.Reply(xio.Message{Header: body})
			}
		}()
	}}, uri)
	if err != nil {
		return "", err
	}
	return listener.Addrs()[0], nil
}

type client struct {
	endpoint      *xio.Endpoint
	addr          string
	messengerAddr string
	duration      time.Duration
	first         *xio.Session
}

// bothEnds is the usage of the client and of the server.
type bothEnds [2]usage

func (c *client) usage(ask string) (both bothEnds, err error) {
	reply, err := c.first.Call(context.Background(), xio.Message{Header: []byte(ask)})
	if err != nil {
		return both, err
	}
	defer reply.Release()
	both[0], err = readUsage(ask == askSettledUsage)
	return both, errors.Join(err, json.Unmarshal(reply.Header, &both[1]))
}

// growth is by how much each end's usage changed.
type growth struct{ before, after bothEnds }

func (g growth) total(of func(usage) float64) float64 {
	return of(g.after[0]) - of(g.before[0]) + of(g.after[1]) - of(g.before[1])
}

func (g growth) larger(of func(usage) float64) float64 {
	return max(of(g.after[0])-of(g.before[0]), of(g.after[1])-of(g.before[1]))
}

func (c *client) across(ask string, work func() error) (g growth, err error) {
	if g.before, err = c.usage(ask); err != nil {
		return g, err
	}
	if err := work(); err != nil {
		return g, err
	}
	g.after, err = c.usage(ask)
	return g, err
}

// open dials n sessions and makes one call on each, so that whatever they set up lazily counts.
func (c *client) open(n int, config xio.DialConfig) (sessions []*xio.Session, err error) {
	ctx, message := context.Background(), xio.Message{Data: xio.Plain(make([]byte, 64))}
	for range n {
		s, err := c.endpoint.DialWith(ctx, config, c.addr)
		if err != nil {
			return nil, err
		}
		reply, err := s.Call(ctx, message)
		if err != nil {
			return nil, err
		}
		reply.Release()
		sessions = append(sessions, s)
	}
	return sessions, nil
}

// measure runs the loops, and also returns their operations and their cost. The warm-up is as
// long as the run, so that pools and windows have stopped growing.
func (c *client) measure(loops ...rig.Loop) (f rig.Figures, ops float64, g growth, err error) {
	if _, _, err := rig.Pass(max(rig.Warmup, c.duration), loops...); err != nil {
		return f, 0, g, err
	}
	var n int
	g, err = c.across(askUsage, func() (err error) {
		f, n, err = rig.Pass(c.duration, loops...)
		return err
	})
	ops = float64(n)
	f.AllocsPerOp = g.total(func(u usage) float64 { return u.Allocs }) / ops
	f.CPUPerOp = g.total(func(u usage) float64 { return u.CPU }) / ops
	return f, ops, g, err
}

// calls returns a loop that keeps depth asynchronous calls in flight, on each of the
// sessions in turn. They must share a link, so that their completions never overlap.
func (c *client) calls(size, depth int, sessions ...*xio.Session) (rig.Loop, error) {
	buffer, err := c.endpoint.Pool().TryGet(size)
	if err != nil {
		return rig.Loop{}, err
	}
	for i := range buffer.Bytes() {
		buffer.Bytes()[i] = byte(i * 7)
	}
	message := xio.Message{Data: []xio.Segment{buffer.Segment()}}
	turn := 0
	return rig.Loop{Run: func(m *rig.Meter) error {
		var failure error
		inFlight, done, op := 1, make(chan struct{}), xio.Op{NoWait: true}
		op.OnReply = func(_ *xio.Reply, err error) {
			m.Count()
			inFlight--
			if failure == nil {
				failure = err
			}
			for failure == nil && inFlight < depth && m.Running() {
				if turn++; turn == len(sessions) {
					turn = 0
				}
				if failure = sessions[turn].Start(context.Background(), message, op); failure == nil {
					inFlight++
				}
			}
			if inFlight == 0 {
				close(done)
			}
		}
		if err := sessions[turn].Start(context.Background(), message, op); err != nil {
			return err
		}
		<-done
		return failure
	}}, nil
}
