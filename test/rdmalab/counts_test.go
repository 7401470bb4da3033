package rdmalab

import (
	"sync/atomic"
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/xio"
)

// pipeline makes count calls with m, depth at a time, and returns what they cost both ends.
func pipeline(t *testing.T, lab *Lab, s *xio.Session, m xio.Message, depth, count int) (cost verbs.Counts) {
	var started, ended atomic.Int64
	done := make(chan error, depth)
	var op xio.Op
	next := func() {
		if started.Add(1) <= int64(count) {
			if err := s.Start(t.Context(), m, op); err != nil {
				done <- err
			}
		}
	}
	op = xio.Op{NoWait: true, OnReply: func(_ *xio.Reply, err error) {
		if err != nil || ended.Add(1) == int64(count) {
			done <- err
		} else {
			next()
		}
	}}
	before := lab.Counts()
	for range depth {
		next()
	}
	check(t, <-done)
	now := lab.Counts()
	return verbs.Counts{Calls: now.Calls - before.Calls, Registrations: now.Registrations - before.Registrations,
		SendRequests: now.SendRequests - before.SendRequests, RecvRequests: now.RecvRequests - before.RecvRequests,
		SentBytes: now.SentBytes - before.SentBytes, WrittenBytes: now.WrittenBytes - before.WrittenBytes}
}

// Both ends are counted, and a call is two messages.
func TestGuestCounts(t *testing.T) {
	lab := Guest(t)
	client := lab.endpoint(t, xio.Config{})
	s, _ := dial(t, client, lab.serve(t, lab.endpoint(t, xio.Config{}), echo, 1)...)

	const calls = 10000
	m := xio.Message{Data: xio.Plain(noise(64))}
	pipeline(t, lab, s, m, 64, 2000)
	cost := pipeline(t, lab, s, m, 64, calls)
	cgo, requests := float64(cost.Calls)/(2*calls), float64(cost.SendRequests+cost.RecvRequests)/(2*calls)
	if t.Logf("%.3f cgo calls and %.3f work requests (sends and receives) per message", cgo, requests); cgo >= 0.2 || requests >= 0.1 {
		t.Errorf("too many: %+v", cost)
	}
}

func largeCallsCopyNothing(t *testing.T, lab *Lab) {
	const calls, size = 51, 1 << 20 // more than 100 messages
	lab, copied := lab.metered()
	client := lab.endpoint(t, xio.Config{})
	s, _ := dial(t, client, lab.serve(t, lab.endpoint(t, xio.Config{}), echo, 1)...)
	b := must(client.Pool().TryGet(size))
	defer b.Release()
	m := xio.Message{Data: []xio.Segment{b.Segment()}}
	Eventually(t, "the link is warm", func() bool {
		copied.Store(0)
		pipeline(t, lab, s, m, 4, 4) // a deeper run warms every buffer that the next can use
		return copied.Load() < packetSize
	})
	copied.Store(0)
	cost := pipeline(t, lab, s, m, 1, calls)
	t.Logf("%d messages: %d bytes in packets; %+v", 2*calls, copied.Load(), cost)
	if cost.WrittenBytes+cost.SentBytes < 2*calls*size || copied.Load() > 2*calls*1024 || cost.Registrations > 1 {
		t.Error("payloads were copied or registered")
	}
}

// Each message must wake its parked reader. A send's completion need wake nobody.
func parkedRoundTripTakesTwoEvents(t *testing.T, lab *Lab) {
	const rounds = 200
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	before := lab.Counts().Events
	check(t, rally(a, b, rounds, end.expect))
	if events := lab.Counts().Events - before; events > rounds*5/2 {
		t.Errorf("%d round trips took %d events", rounds, events)
	}
}

// rally sends a byte back and forth.
func rally(a, b end, rounds int, await func(end, []byte) error) error {
	play := func(e end, turn int) (err error) {
		for i := 0; i < 2*rounds && err == nil; i++ {
			if i%2 == turn {
				err = e.write([]byte{byte(i)})
			} else {
				err = await(e, []byte{byte(i)})
			}
		}
		return err
	}
	return together(func() error { return play(a, 0) }, func() error { return play(b, 1) })
}

func TestGuestHandlesDoNotAllocate(t *testing.T) {
	lab := Guest(t)
	pool := newPool(t)
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	payload := must(pool.TryGet(64))
	defer payload.Release()
	pieces, buf := make([]transport.Piece, 2), make([]byte, 64)
	revoked := make(chan struct{}, 1)
	onRevoked := func() { revoked <- struct{}{} }
	pass := func(from, to end, pieces ...transport.Piece) {
		check(t, from.send(pieces...))
		for must(to.Read(nil, buf)) == 0 {
			check(t, to.WaitRead())
		}
	}
	check(t, place(pool, a, b, 64))
	allocations := testing.AllocsPerRun(200, func() {
		target, _ := b.Grant(payload, payload.Bytes())
		pieces[0], pieces[1] = transport.Piece{Bytes: payload.Bytes(), Buffer: payload, Placed: true, Target: target}, transport.Piece{Bytes: buf}
		pass(b, a, pieces[1:]...)
		pass(a, b, pieces...)
		if b.Revoke(target, onRevoked) {
			<-revoked
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations for a grant, a piece, two packets and a revocation", allocations)
	}
}
