package rdmalab

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
	"github.com/goxio/goxio/xio"
)

// The tests of this file are for the habits of particular drivers.

func TestAbilitiesOfEachDriver(t *testing.T) {
	for _, c := range []struct {
		profile verbstest.Profile
		want    [4]bool // windows, shared receives, reads, traffic class
	}{
		{verbstest.MLX5, [4]bool{true, true, true, true}},
		{verbstest.IRDMA, [4]bool{false, false, true, true}},
		{verbstest.BNXT, [4]bool{false, false, true, true}},
		{verbstest.CXGB4, [4]bool{false, false, false, true}},
	} {
		can := must(rdma.Survey(t.Context(), Model(t, verbstest.Config{Profile: c.profile}).Provider, verbstest.Addr(0)))
		if got := [4]bool{can.Windows, can.SharedReceives, can.Reads, can.TrafficClass}; got != c.want {
			t.Errorf("%s: %+v", c.profile.Name, can)
		}
	}
}

// One access spans a window and an exposure that is too long for one.
func TestExposureBeyondTheLongestWindow(t *testing.T) {
	const size, block = 3 << 30, 4096
	lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
	arena, small, near := mapped(t, size), pooled(t, block), pooled(t, 2*block)
	s, owner := lab.bothEnds(t)
	var transfers []xio.Transfer
	for i, far := range []xio.Segment{arena.Segment(), small.Segment()} {
		exposure := must(owner.Expose(far, xio.RemoteRead))
		defer exposure.Revoke(patience(t))
		offset := len(far.Bytes) - block
		copy(far.Bytes[offset:], noise(block))
		transfers = append(transfers, xio.Transfer{Handle: exposure.Handle(), Offset: int64(offset), Local: xio.Segment{Bytes: near.Bytes()[i*block:][:block], Buffer: near}})
	}
	Eventually(t, "the adapter reads both", func() bool {
		before := lab.Counts().ReadBytes
		clear(near.Bytes())
		check(t, s.Read(patience(t), transfers...))
		if !bytes.Equal(near.Bytes()[:block], arena.Bytes()[size-block:]) || !bytes.Equal(near.Bytes()[block:], small.Bytes()) {
			t.Fatal("the data differ")
		}
		return lab.Counts().ReadBytes == before+2*block
	})
}

// Other dials must succeed while the abandoned one is still unanswered.
func silentPeerHoldsUpNobody(t *testing.T, lab *Lab) {
	p := lab.pair(t, rdma.Config{})
	abandon := func(target transport.Address, underWay func()) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		outcome := make(chan error)
		go func() { _, err := p.client.Dial(ctx, target, nil); outcome <- err }()
		underWay()
		if cancel(); !errors.Is(<-outcome, context.Canceled) {
			t.Error("the dial did not end for its context")
		}
	}
	if lab.Model != nil {
		lab.Model.SetFaults(verbstest.Faults{LoseRequests: true})
		abandon(p.target, func() { Eventually(t, "it connects", func() bool { return lab.Model.Calls()["rdma_connect"] > 0 }) })
		lab.Model.SetFaults(verbstest.Faults{})
		p.connect(t)
		return
	}
	// One peer accepts TCP's connection and says nothing.
	mute := must(net.Listen("tcp", lab.Addr(1).HostPort()))
	defer mute.Close()
	var conn net.Conn
	abandon(lab.Across(1, uint16(mute.Addr().(*net.TCPAddr).Port)), func() {
		conn = must(mute.Accept())
		must(conn.Read(make([]byte, 512)))
	})
	defer conn.Close()
	p.connect(t)
	check(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
	if _, err := io.Copy(io.Discard, conn); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the others waited until the kernel gave up: %v", err)
	}

	// The other is behind a dead cable, and Soft-iWARP waits for TCP inside rdma_connect.
	handshaking := func() bool { return Shell(t, "ss -Ht state syn-sent dst %s", lab.Addr(3).Host) != "" }
	lab.SetLoss(3, true)
	abandon(lab.Across(3, 9), func() { Eventually(t, "TCP connects", handshaking) })
	if p.connect(t); !handshaking() {
		t.Error("the others waited until TCP gave up")
	}
	lab.SetLoss(3, false)
}

// The reader returns link credits after the peer has closed, and before it has heard of that.
func bytesOutliveARefusedPost(t *testing.T, lab *Lab) {
	var hold sync.Mutex
	slow := lab.tapped(&tap{onEvent: func(e *verbs.Event) {
		if e.Kind == verbs.Disconnected {
			hold.Lock()
			defer hold.Unlock()
		}
	}})
	p := slow.pair(t, rdma.Config{})
	p.client = lab.transport(t, rdma.Config{CloseWait: patient})
	a, b := p.connect(t)
	check(t, exchange(a, b, 256<<10)) // opens the window
	stream := noise(256 << 10)
	n := must(a.fill(stream))
	hold.Lock()
	release := sync.OnceFunc(hold.Unlock)
	defer release()
	a.Close()
	// With small reads, link credits are due while bytes are unread.
	for at := 0; at < n; at += 4 << 10 {
		check(t, b.expect(stream[at:min(n, at+4<<10)]))
	}
	if release(); n == 0 || !errors.Is(b.failure(), io.EOF) {
		t.Errorf("after %d bytes: %v, want EOF", n, b.failure())
	}
}

func TestBudgetCoversWhatTheDevicePins(t *testing.T) {
	const limit = 2 << 20
	lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
	p := lab.pair(t, rdma.Config{MaxPinned: limit})
	for {
		h, err := p.client.Dial(patience(t), p.target, nil)
		if err != nil {
			wantError(t, err, "raise MaxPinnedMemory")
			break
		}
		defer h.Close()
		if pinned := lab.Model.Pinned(); pinned > 2*limit {
			t.Fatalf("two transports pin %d bytes, with a limit of %d each", pinned, limit)
		}
	}
}

// With so little memory, all links of a transport share one completion queue.
func TestSpinningBesideParkedNeighboursTakesFewEvents(t *testing.T) {
	const rounds = 500
	lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
	p := lab.pair(t, rdma.Config{MaxPinned: tinyPool})
	idleA, idleB := p.connect(t)
	a, b := p.connect(t)
	spin := func(e end, got []byte) (err error) {
		for n := 0; n == 0 && err == nil; runtime.Gosched() {
			n, err = e.Read(nil, got)
		}
		return err
	}
	check(t, together(func() error { return idleA.expect([]byte{1}) }, func() error { return idleB.expect([]byte{1}) }, func() error {
		before := lab.Counts().Events
		err := rally(a, b, rounds, spin)
		if events := lab.Counts().Events - before; events > rounds/2 {
			t.Errorf("%d polled round trips took %d events", rounds, events)
		}
		// The spinners have left without parking, and the neighbours must still be woken.
		return errors.Join(err, idleA.write([]byte{1}), idleB.write([]byte{1}))
	}))
}

func TestRegistrationsAllowRelaxedOrdering(t *testing.T) {
	pool, regions := newPool(t), make(chan verbs.Access, 100)
	lab := Model(t, verbstest.Config{Profile: verbstest.MLX5}).tapped(&tap{onRegister: func(_ verbs.Region, access verbs.Access) { regions <- access }})
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	check(t, place(pool, a, b, 100))
	for range 4 { // packets and payloads, at each end
		if access := <-regions; access&verbs.RelaxedOrdering == 0 {
			t.Errorf("a region has the access %#x", access)
		}
	}
}

// Soft-iWARP's provider refuses a queue that is mapped at one particular offset. Links of
// different sizes, made and closed in a seeded order, put a queue at every offset in reach.
func TestGuestQueuesFitAtEveryOffset(t *testing.T) {
	lab := Guest(t)
	if !lab.Profile.IWARP {
		t.Skip("only Soft-iWARP minds")
	}
	pool, random := newPool(t), rand.New(rand.NewPCG(1, 0))
	ln := listen(t, lab.transport(t, rdma.Config{}), lab.Addr(1))
	target := ln.Addr() // both ends are on one device
	p := pair{lab.transport(t, rdma.Config{}), ln, target}
	var open [6][2]end
	for range 60 {
		ends := &open[random.IntN(len(open))]
		if ends[0].Handle != nil {
			check(t, together(ends[0].Close, ends[1].Close))
		}
		if ends[0], ends[1] = p.connect(t); random.IntN(2) == 0 {
			check(t, place(pool, ends[0], ends[1], 100))
		}
	}
}

func TestGuestIWARPSharesPortsWithTCP(t *testing.T) {
	lab := Guest(t)
	addr := lab.Addr(1)
	taken := must(net.Listen("tcp", addr.HostPort()))
	defer taken.Close()
	addr.Port = uint16(taken.Addr().(*net.TCPAddr).Port)
	ln, err := lab.transport(t, rdma.Config{}).Listen(t.Context(), addr)
	if lab.Profile.IWARP {
		wantError(t, err, "address already in use", "shares its port numbers with tcp://")
		return
	}
	check(t, err)
	ln.Close()
}
