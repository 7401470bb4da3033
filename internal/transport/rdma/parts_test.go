package rdma

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// A bench has what the parts of a handle share. Its QP only records, and the test completes.
type bench struct {
	verbs.QP
	group   group
	settler *settler
	queue   sendQueue
	pool    slotPool
	posted  []verbs.SendRequest
	sent    [][]byte // of each SEND
	waiting []verbs.RecvRequest
}

func newBench(depth, slots int) *bench {
	b := new(bench)
	b.group.alarm.armed = true // it has no queue to arm
	b.settler, b.queue = newSettler(&b.group), sendQueue{qp: b, depth: depth, open: true}
	b.pool.pause = pause{until: time.Now().Add(time.Hour), cause: ErrPinnedMemory}
	for range slots {
		b.pool.put(slot{Bytes: make([]byte, slotSize)})
	}
	return b
}

func (b *bench) PostSend(requests []verbs.SendRequest) (int, error) {
	for _, r := range requests {
		r.Segments = slices.Clone(r.Segments)
		if b.posted = append(b.posted, r); r.Op == verbs.OpSend {
			b.sent = append(b.sent, bytes.Clone(r.Segments[0].Bytes))
		}
	}
	return len(requests), nil
}

func (b *bench) PostRecv(requests []verbs.RecvRequest) (int, error) {
	b.waiting = append(b.waiting, requests...)
	return len(requests), nil
}

// finish posts, completes everything, and runs the endings.
func (b *bench) finish() {
	if b.queue.post() == nil && !b.queue.empty() {
		b.queue.complete(uint32(b.posted[len(b.posted)-1].ID), true)
	}
	b.settle()
}

func (b *bench) settle() {
	b.group.mu.Lock()
	b.group.unlockAndSettle(b.settler)
}

// watched returns a buffer whose one reference is the caller's, and a flag that its last release sets.
func watched(n int) (*mempool.Buffer, *bool) {
	freed := new(bool)
	return mempool.Wrap(make([]byte, n), func() { *freed = true }), freed
}

type counter int

func (c *counter) retire() { *c++ }

func TestSendQueueFreesPlacesOnlyOnSuccess(t *testing.T) {
	b := newBench(4, 0)
	q := &b.queue
	q.requesters.Reset(1<<32 - 2) // ids hold only 32 bits of the numbers
	var retired counter
	for range 4 {
		q.stage(verbs.SendRequest{Op: verbs.OpWrite}, verbs.Segment{}, &retired)
	}
	if q.open = false; q.post() != nil || len(b.posted) != 0 {
		t.Fatal("a queue that is not open posted")
	}
	if q.open = true; q.post() != nil || len(b.posted) != 4 || b.posted[2].Signaled || !b.posted[3].Signaled {
		t.Fatalf("posted %+v", b.posted)
	}
	if q.complete(uint32(b.posted[2].ID), true); retired != 3 || q.room() != 3 || q.flushed() {
		t.Errorf("the third completion retired %d and left room for %d", retired, q.room())
	}
	if q.complete(uint32(b.posted[3].ID), false); retired != 3 || !q.flushed() {
		t.Errorf("after a flush, %d are retired and flushed is %v", retired, q.flushed())
	}
}

func TestSendQueueSignalsOnlyWhenItMust(t *testing.T) {
	b := newBench(8, 0)
	for range 5 {
		b.queue.stage(verbs.SendRequest{Op: verbs.OpWrite}, verbs.Segment{}, nil)
		_ = b.queue.post()
	}
	b.queue.confirm()
	b.finish()
	var signalled []bool
	for _, r := range b.posted {
		signalled = append(signalled, r.Signaled)
	}
	if want := []bool{false, false, false, true, false, true}; !slices.Equal(signalled, want) {
		t.Errorf("signalled: %v, want %v", signalled, want)
	}
}

// Two accounts trade packets in a random order. Neither may break the other's rules or stall.
func TestLinkCreditsNeverStall(t *testing.T) {
	type flight struct {
		head    header
		control bool
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var ends [2]linkCredits
		var wire [2][]flight // to each end
		unsent, unread := [2]int{50, random.IntN(50)}, [2]int{}
		for i := range ends {
			window := baseWindow << random.IntN(4)
			ends[i].window, ends[i].outstanding, ends[1-i].held = window, window, window
		}
		for range 5000 {
			i := random.IntN(2)
			switch c := &ends[i]; random.IntN(4) {
			case 0:
				if unsent[i] > 0 && c.maySend() {
					unsent[i]--
					wire[1-i] = append(wire[1-i], flight{c.send(false), false})
				}
			case 1:
				if c.needsControl() {
					wire[1-i] = append(wire[1-i], flight{c.send(true), true})
				}
			case 2:
				if len(wire[i]) > 0 {
					if err := c.receive(wire[i][0].head, wire[i][0].control); err != nil {
						t.Fatalf("seed %d: %v", seed, err)
					} else if !wire[i][0].control {
						unread[i]++
					}
					wire[i] = wire[i][1:]
				}
			case 3:
				c.owed, unread[i] = c.owed+unread[i], 0
			}
		}
		if unsent != [2]int{} {
			t.Fatalf("seed %d: stalled with %v unsent: %+v", seed, unsent, ends)
		}
	}
}

func newOutbox(b *bench, credits int) *outbox {
	return &outbox{queue: &b.queue, credits: &linkCredits{held: credits}, pool: &b.pool, extra: budget.New(0, 1<<20),
		packetSize: packetSize, own: slot{Bytes: make([]byte, slotSize)}}
}

func TestOutboxStopsAtEachLimit(t *testing.T) {
	for name, c := range map[string]struct{ depth, slots, credits, packets int }{
		"link credits": {9, 9, 3, 3}, "slots": {9, 1, 9, 2}, "places": {4 + reservedSends, 9, 9, 4},
	} {
		b := newBench(c.depth, c.slots)
		o, stream := newOutbox(b, c.credits), make([]byte, 9*slotSize)
		_, _ = rand.NewChaCha8([32]byte{}).Read(stream)
		n := o.write(stream[:10])
		n += o.write(stream[10:])
		o.seal()
		b.finish()
		var got []byte
		for _, packet := range b.sent {
			got = append(got, packet[headerSize:]...)
		}
		if len(b.sent) != c.packets || !bytes.Equal(got, stream[:n]) {
			t.Errorf("%s: %d packets carry %d of %d bytes", name, len(b.sent), len(got), n)
		}
		if o.ownBusy || len(b.pool.free) != c.slots || o.extra.Usage().Bytes != 0 {
			t.Errorf("%s: slots are still held after their completion", name)
		}
	}
}

func TestInboxGrowsWhileItsSenderStarves(t *testing.T) {
	b := newBench(0, 16)
	in := inbox{credits: new(linkCredits), receives: &receiveQueue{pool: &b.pool, receiver: b}, extra: budget.New(0, 3*slotSize), maxWindow: 8, landings: new(landings)}
	if err := in.open(); err != nil || len(b.waiting) != baseWindow+controlReceives {
		t.Fatalf("%d receives are posted: %v", len(b.waiting), err)
	}
	for i, want := range []int{4, 5} { // it doubles, and then the budget ends
		if in.add(packet{slot: in.receives.complete(uint32(b.waiting[i].ID)), unread: []byte{'a' + byte(i), '.'}}, true); in.credits.window != want {
			t.Errorf("the window is %d, want %d", in.credits.window, want)
		}
	}
	in.starvedAt = time.Time{}
	got := make([]byte, 9)
	if n := in.read(got[:1]) + in.read(got[1:]); string(got[:n]) != "a.b." || in.credits.window != 4 {
		t.Errorf("read %q, and an idle window is %d", got[:n], in.credits.window)
	}
	in.close()
	if in.receives.close(); len(b.pool.free) != 16 || in.extra.Usage().Bytes != 0 || in.receives.reserved != 0 {
		t.Errorf("%d slots came back", len(b.pool.free))
	}
}

func TestPlacementsBoundTheBytesUnderWay(t *testing.T) {
	b := newBench(64, 0)
	p := placements{alarm: &b.group.alarm, settler: b.settler}
	buffer, freed := watched(2 * maxPlacing)
	n := p.write(&b.queue, &transport.Piece{Bytes: buffer.Bytes(), Buffer: buffer, Target: transport.Target{Addr: 100}}, 0, maxRequestSize)
	if buffer.Release(); n != maxPlacing || *freed {
		t.Fatalf("%d bytes were taken; the buffer is free: %v", n, *freed)
	}
	if b.finish(); !*freed || b.group.alarm.needs != 0 || b.posted[1].Addr != 100+maxRequestSize {
		t.Errorf("after %+v, the buffer is free: %v", b.posted, *freed)
	}
}

type fakeWindow struct{ verbs.Window }

func (fakeWindow) Key() uint32 { return 0x1ff }

func TestWindowIsReusedOnlyAfterItsInvalidation(t *testing.T) {
	b := newBench(8, 0)
	ws := windows{create: func() (verbs.Window, error) { return fakeWindow{}, nil }, alarm: &b.group.alarm, settler: b.settler, granted: map[uint32]*window{}}
	buffer, freed := watched(1)
	first, _ := ws.grant(buffer, buffer.Bytes(), new(registration), verbs.RemoteWrite)
	buffer.Release()
	answers := 0
	for range 2 {
		ws.revoke(first.Key, func() {
			if answers++; *freed {
				t.Error("the buffer was released before the answer")
			}
		})
	}
	ws.stage(&b.queue)
	if b.settle(); answers != 0 || len(ws.vacant) != 0 {
		t.Fatal("a revocation ended before the device had spoken")
	}
	if b.finish(); answers != 2 || !*freed || len(b.posted) != 2 || ws.awaited() || ws.revoke(first.Key, nil) {
		t.Fatalf("%d answers after %+v", answers, b.posted)
	}
	buffer, _ = watched(1)
	if second, _ := ws.grant(buffer, buffer.Bytes(), new(registration), verbs.RemoteWrite); len(ws.all) != 1 || second.Key == first.Key {
		t.Errorf("%d windows gave the keys %#x and %#x", len(ws.all), first.Key, second.Key)
	}
}

func TestAccessesKeepToTheirAllowance(t *testing.T) {
	b := newBench(16, 0)
	as := accesses{alarm: &b.group.alarm, settler: b.settler, maxRequests: 2, maxLength: 10}
	var outcomes []error
	for range 2 {
		buffer, _ := watched(25)
		as.add(&access{op: verbs.OpRead, rest: []part{{local: verbs.Segment{Bytes: buffer.Bytes()}}}, buffers: []*mempool.Buffer{buffer}},
			func(err error) { outcomes = append(outcomes, err) })
	}
	for round, want := range []int{0, 1} {
		as.stage(&b.queue)
		if b.finish(); len(b.posted) != 2*(round+1) || len(outcomes) != want {
			t.Fatalf("round %d: %d requests and %d outcomes", round, len(b.posted), len(outcomes))
		}
	}
	as.close(io.EOF, true)
	if b.settle(); !slices.Equal(outcomes, []error{nil, io.EOF}) || b.posted[2].Addr != 20 || b.group.alarm.needs != 0 {
		t.Errorf("%v after %+v", outcomes, b.posted)
	}
}

func TestLandingsHaveOneReadyPacketUnderWay(t *testing.T) {
	b := newBench(0, 0)
	ls := landings{alarm: &b.group.alarm, settler: b.settler, granted: map[uint32]*landing{}}
	buffer, freed := watched(30)
	target, _ := ls.grant(buffer, verbs.Segment{Bytes: buffer.Bytes()})
	buffer.Release()
	announce := func(offset uint64) int {
		if _, err := ls.expect(announcement{target.Key, 10, offset}); errors.Join(err, ls.post(b, 0)) != nil {
			t.Fatal(err)
		}
		return ls.release()
	}
	if got := []int{announce(20), announce(0), announce(10)}; !slices.Equal(got, []int{1, 0, 0}) || &b.waiting[0].Segment.Bytes[0] != &buffer.Bytes()[20] {
		t.Fatalf("released %v", got)
	}
	revoked := false
	ls.revoke(target.Key, func() { revoked = true })
	if ls.land(10) != nil || ls.release() != 2 || ls.land(10) != nil {
		t.Fatal("the first piece did not let the others be released")
	}
	if b.settle(); revoked {
		t.Fatal("the grant ended while a receive was posted on it")
	}
	_ = ls.land(10)
	if b.settle(); !revoked || !*freed || b.group.alarm.needs != 0 {
		t.Errorf("revoked: %v; freed: %v", revoked, *freed)
	}
}

func TestDeparturesLeaveOnlyWhenReleased(t *testing.T) {
	b := newBench(16, 4)
	ds := departures{placements: placements{alarm: &b.group.alarm, settler: b.settler}}
	buffer, _ := watched(30)
	piece := transport.Piece{Bytes: buffer.Bytes(), Buffer: buffer, Target: transport.Target{Addr: viaSide + 5}}
	if n := ds.announce(newOutbox(b, 2), &piece, 0, 10); n != 20 || ds.release(3) == nil || ds.release(1) != nil {
		t.Fatalf("two link credits announced %d bytes, or the wrong number was released", n)
	}
	side := newBench(16, 0)
	ds.stage(&side.queue)
	if b.finish(); len(side.queue.batch) != 1 || decodeAnnouncement(b.sent[1][headerSize:]) != (announcement{length: 10, offset: 15}) {
		t.Errorf("%d pieces left after %x", len(side.queue.batch), b.sent)
	}
}

func TestSidesAreAskedForSparingly(t *testing.T) {
	s, now := sides{}, time.Now()
	unknown := s.ask(payloadSide, now)
	s.agreed = true
	got := []bool{unknown, s.ask(payloadSide, now), s.ask(payloadSide, now), s.ask(diallersMemorySide, now), s.ask(payloadSide, now.Add(sideRetry))}
	if !slices.Equal(got, []bool{false, true, false, true, true}) {
		t.Errorf("asked: %v", got)
	}
}

func TestAlarmRestsOnlyWhileSomebodySpins(t *testing.T) {
	a := alarm{needs: 1, recheck: func() {}}
	spin := func() {
		for range spinningPolls {
			a.polledInVain()
		}
	}
	for i, step := range []struct {
		do  []func()
		due bool
	}{
		{[]func(){a.polledInVain, a.rang}, true},
		{[]func(){spin, a.rang}, false},
		{[]func(){spin, a.review}, false},
		{[]func(){a.review}, true},
		{[]func(){spin, a.rang, a.endRest}, true},
	} {
		for _, do := range step.do {
			do()
		}
		if a.due() != step.due {
			t.Errorf("step %d: due is %v", i, a.due())
		}
	}
}

func TestHealthPrefersACauseToASuspicion(t *testing.T) {
	var mu sync.Mutex
	explained, unexplained := newHealth(), newHealth()
	mu.Lock()
	explained.suspect(0, &mu, func() { t.Error("it gave up although the cause had come") })
	explained.record(io.EOF)
	unexplained.suspect(0, &mu, func() { unexplained.show(errFlushed) })
	if explained.err != nil || unexplained.sound() || !explained.show(errFlushed) || explained.show(errFlushed) {
		t.Error("a cause was shown too early, or twice")
	}
	mu.Unlock()
	<-unexplained.ended
	mu.Lock()
	defer mu.Unlock()
	if !errors.Is(explained.err, io.EOF) || !errors.Is(unexplained.err, errFlushed) {
		t.Errorf("the causes are %v and %v", explained.err, unexplained.err)
	}
}

func TestWaiterNeedsTheAlarmOnlyWhileParked(t *testing.T) {
	g, aborted := &newBench(0, 0).group, make(chan struct{})
	close(aborted)
	var w waiter
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.wake(); w.park(g, aborted) || g.alarm.needs != 0 {
		t.Fatalf("an earlier wake ended the wait, or it left %d needs", g.alarm.needs)
	}
	go func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		before := g.alarm.needs
		if w.wake(); before != 1 || g.alarm.needs != 0 {
			t.Errorf("waking took the needs from %d to %d", before, g.alarm.needs)
		}
	}()
	if !w.park(g, nil) {
		t.Error("the wait was aborted")
	}
}
