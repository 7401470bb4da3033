package conformance

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

var stripeScenarios = []func(*rig){everyKindOfDataIsStriped, stripesAreCutUnderLoad}

// A stripedPair has a session on three addresses. The first is the one in use.
type stripedPair struct {
	pair
	uris   []string
	ledger ledger
	sent   int

	exposed, local xio.Segment
	handle         xio.Handle
}

const stripedSize = 3*chunk + 7

// connectStriped returns nil on shared memory, after checking that it has no stripes.
func (r *rig) connectStriped() *stripedPair {
	p := &stripedPair{pair: pair{server: r.node(xio.Config{}), client: r.node(xio.Config{})}, ledger: ledger{r: r}}
	accepted, h := make(chan *xio.Session, 1), p.ledger.handler()
	h.Stream = echoStream
	p.listener, _ = p.server.listenWith(xio.ListenConfig{Handler: h, Accept: func(_ context.Context, o *xio.Offer) error {
		accepted <- o.Session
		return nil
	}}, r.network.Listen(), r.network.Listen(), r.network.Listen())
	for _, bound := range p.listener.Addrs() {
		p.uris = append(p.uris, r.dialURI(bound))
	}
	p.near, p.far = p.client.dialWith(xio.DialConfig{Stripe: true, NoUpgrade: true}, p.uris...), receive(r, accepted)
	if strings.HasPrefix(p.uris[0], "shm:") {
		equal(r, "stripes on shared memory", len(p.near.Snapshot().Stripes), 0)
		return nil
	}
	r.until("every stripe is up", func() bool {
		s := p.near.Snapshot()
		return s.Paths[0].InUse && len(s.Stripes) == 3 && !slices.ContainsFunc(s.Stripes, func(s session.Stripe) bool { return !s.Up })
	})
	p.exposed, p.local = p.server.memory(make([]byte, stripedSize)), p.client.memory(make([]byte, stripedSize))
	_, p.handle = r.expose(p.far, p.exposed, readWrite)
	return p
}

// calls has two large calls under way at once, and checks their order, data and checksums.
func (p *stripedPair) calls(int) {
	r := p.ledger.r
	var pending sync.WaitGroup
	defer pending.Wait()
	for _, size := range []int{stripedSize, small + 1} {
		id := p.sent
		p.sent++
		m := stamped(id, size)
		data := m.Bytes()
		m.Data = []xio.Segment{{Bytes: data[:5]}, {}, {Bytes: data[5:]}}
		pending.Add(1)
		if err := p.near.Start(r.ctx, m, xio.Op{OnReply: func(reply *xio.Reply, err error) {
			defer pending.Done()
			if r.is(err, nil); err == nil {
				equal(r, "the reply's id", r.verify(reply.Message), id)
				if sum, ok := reply.Checksum(2); ok {
					equal(r, "a segment's checksum", sum, wire.Checksum(0, data[5:]))
				}
			}
		}}); err != nil {
			r.Error(err)
			pending.Done()
		}
	}
}

func (p *stripedPair) stream(round int) {
	r := p.ledger.r
	r.is(r.echoed(p.near, byte(round), 2*stripedSize), nil)
}

// accesses writes what differs from round to round, and reads it back.
func (p *stripedPair) accesses(round int) {
	r, want, all := p.ledger.r, noise()[round%offsets:][:stripedSize], xio.Transfer{Handle: p.handle, Local: p.local}
	copy(p.local.Bytes, want)
	r.is(p.near.Write(r.ctx, all), nil)
	clear(p.local.Bytes)
	r.is(p.near.Read(r.ctx, all), nil)
	r.holds("what was read back", p.local, want)
}

func everyKindOfDataIsStriped(r *rig) {
	p := r.connectStriped()
	if p == nil {
		return
	}
	for _, load := range []func(int){p.calls, p.stream, p.accesses} {
		before := p.near.Snapshot().Stripes
		shared := func() bool {
			for i, now := range p.near.Snapshot().Stripes {
				if now.BytesIn == before[i].BytesIn || now.BytesOut == before[i].BytesOut {
					return false
				}
			}
			return true
		}
		for round := 0; !shared() && !r.Failed(); round++ {
			load(round)
		}
	}
	equal(r, "stripes at the listener", len(p.far.Snapshot().Stripes), 3)
	r.must(p.near.Close(r.ctx))
}

func stripesAreCutUnderLoad(r *rig) {
	p := r.connectStriped()
	if p == nil {
		return
	}
	reconnects := p.near.Snapshot().Reconnects
	var over atomic.Bool
	var loads sync.WaitGroup
	for _, load := range []func(int){p.calls, p.stream, p.accesses} {
		loads.Go(func() {
			for round := 0; !over.Load() && !r.Failed(); round++ {
				load(round)
			}
		})
	}
	defer loads.Wait()
	defer over.Store(true)
	cuts := soak(1000, r.links(100, 2))
	var last [3]session.Stripe
	for cut := 0; cut < cuts && !r.Failed(); cut++ {
		i := 1 + cut%2
		r.until("the stripe carries data again", func() bool {
			now := p.near.Snapshot().Stripes[i]
			return r.Failed() || now.Up && now.BytesIn+now.BytesOut > last[i].BytesIn+last[i].BytesOut
		})
		losses := p.near.Snapshot().Stripes[i].Losses
		for _, h := range p.client.links() {
			if h.dialled == p.uris[i] {
				_ = h.end(errCut)
			}
		}
		r.until("the stripe is lost", func() bool {
			last[i] = p.near.Snapshot().Stripes[i]
			return last[i].Losses > losses
		})
	}
	over.Store(true)
	loads.Wait()
	r.Logf("%d cuts, %d calls", cuts, p.sent)
	equal(r, "calls handled", p.ledger.handled(), p.sent)
	equal(r, "reconnects", p.near.Snapshot().Reconnects, reconnects)
	r.must(p.near.Close(r.ctx))
}
