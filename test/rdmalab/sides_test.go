package rdmalab

import (
	"bytes"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/xio"
)

// The first set-up has offers of ten bytes, and packets with two flags and two zeros.
func firstSetupIsStillSpoken(t *testing.T, lab *Lab) {
	pool := newPool(t)
	lab = lab.tapped(&tap{
		onParams: func(p *verbs.ConnParams) { p.Data = p.Data[:10] },
		onPost: func(r *verbs.SendRequest) {
			if r.Op == verbs.OpSend && (r.Segments[0].Bytes[1] > 3 || r.Segments[0].Bytes[2]|r.Segments[0].Bytes[3] != 0) {
				t.Errorf("a packet has the header %x", r.Segments[0].Bytes[:4])
			}
		},
	})
	classy := lab.Addr(1)
	classy.Class = transport.TrafficClass{TOS: 104, Set: true}
	ln := listen(t, lab.transport(t, rdma.Config{}), classy)
	a, b := pair{lab.transport(t, rdma.Config{}), ln, lab.Across(1, ln.Addr().Port)}.connect(t)
	buffer := must(pool.TryGet(100))
	defer buffer.Release()
	for _, e := range []end{a, b} {
		_, granted := e.Grant(buffer, buffer.Bytes())
		if _, exposed := e.Expose(buffer, buffer.Bytes(), false, true); granted != lab.Windows || exposed != lab.Windows {
			t.Errorf("granted: %v; exposed: %v", granted, exposed)
		}
	}
	check(t, together(func() error { return exchange(a, b, 256<<10) }, func() error { return exchange(b, a, 256<<10) }))
	if lab.Windows {
		check(t, place(pool, a, b, 64<<10))
	}
}

func onlyOneEndHasWindows(t *testing.T, lab *Lab) {
	pool := newPool(t)
	p := lab.pair(t, rdma.Config{})
	p.client = lab.withoutWindows().transport(t, rdma.Config{})
	for range 2 {
		a, b := p.connect(t)
		check(t, place(pool, a, b, 64<<10))
		check(t, place(pool, b, a, 64<<10))
		accessVector(t, lab, pool, b, a)
		p = lab.withoutWindows().pair(t, rdma.Config{})
		p.client = lab.transport(t, rdma.Config{})
	}
}

// Both ends ask for all three, and close at every step of making them. Nothing may be left.
func closeRacesWithSideConnections(t *testing.T, lab *Lab) {
	pool := newPool(t)
	p := lab.withoutWindows().pair(t, rdma.Config{})
	for round := range 40 {
		a, b := p.connect(t)
		buffer := must(pool.TryGet(100))
		var answers sync.WaitGroup
		var actors []func() error
		for i, e := range []end{a, b} {
			actors = append(actors, func() error {
				e.Grant(buffer, buffer.Bytes())
				target, exposed := e.Expose(buffer, buffer.Bytes(), false, true)
				_ = e.write([]byte{1}) // Close may come first
				if answers.Add(1); !exposed || !e.Revoke(target, answers.Done) {
					answers.Done()
				}
				_ = e.failure()
				return nil
			}, func() error {
				time.Sleep(10 * time.Microsecond << ((round + 3*i) % 12))
				return e.Close()
			})
		}
		check(t, together(actors...))
		answers.Wait()
		if buffer.Release(); pool.Stats().Buffers != 0 {
			t.Fatalf("round %d: a closed handle holds a buffer", round)
		}
	}
}

// The listener is gone before the link needs a side connection.
func refusedSideConnectionsLeaveTheStream(t *testing.T, lab *Lab) {
	const size = 128 << 10
	lab = lab.withoutWindows()
	far, near := pooled(t, size), pooled(t, size)
	core, lines := observer.New(zap.InfoLevel)
	owners := make(chan *xio.Session, 1)
	ln := must(lab.endpoint(t, xio.Config{}).Listen(t.Context(), xio.Handler{Message: func(r *xio.Request) {
		if len(r.Header) > 0 {
			owners <- r.Session()
		}
		_ = r.Reply(r.Message)
	}}, lab.Addr(1).String()))
	s, _ := dial(t, lab.endpoint(t, xio.Config{Logger: zap.New(core)}), lab.Across(1, must(transport.ParseAddress(ln.Addrs()[0])).Port).String())
	must(s.Call(patience(t), xio.Message{Header: []byte{1}})).Release()
	check(t, ln.Close())
	exposure := must((<-owners).Expose(far.Segment(), xio.RemoteWrite))
	defer exposure.Revoke(patience(t))
	use := func() {
		copy(near.Bytes(), noise(size))
		reply := must(s.Call(patience(t), xio.Message{Data: []xio.Segment{near.Segment()}}))
		defer reply.Release()
		check(t, s.Write(patience(t), xio.Transfer{Handle: exposure.Handle(), Local: near.Segment()}))
		if !bytes.Equal(reply.Bytes(), near.Bytes()) || !bytes.Equal(far.Bytes(), near.Bytes()) {
			t.Fatal("the data differ")
		}
	}
	use()
	Eventually(t, "both refusals are logged", func() bool { return lines.FilterMessage("rdma payloads are copied").Len() >= 2 })
	if use(); s.Snapshot().Reconnects != 0 {
		t.Errorf("the link broke: %v", s.Snapshot().LastError)
	}
}
