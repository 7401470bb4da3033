package conformance

import (
	"bytes"
	"errors"
	"hash/crc32"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

var edgeSizes = []int{0, 1, 511, 512, 4096, small - 1, small, small + 1, chunk - 1, chunk, chunk + 1, 3*chunk + 7}

// pooled returns a stamped message in a buffer from get, and that buffer.
func (r *rig) pooled(id, size int, get func(int) (*mempool.Buffer, error)) (xio.Message, *mempool.Buffer) {
	r.Helper()
	m := stamped(id, size)
	b, err := get(size)
	r.must(err)
	copy(b.Bytes(), m.Bytes())
	m.Data[0] = b.Segment()
	return m, b
}

func everySize(r *rig) {
	for _, variant := range []struct{ inline, noCRC bool }{{false, false}, {true, true}} {
		cfg := xio.Config{NoCRC: variant.noCRC}
		p := r.connect(plan{client: cfg, server: cfg, handler: xio.Handler{Message: echo, Inline: variant.inline}})
		fromSession := func(n int) (*mempool.Buffer, error) { return p.near.Buffer(r.ctx, n) }
		for _, size := range edgeSizes {
			r.roundTrip(p.near, size)
			for _, get := range []func(int) (*mempool.Buffer, error){p.client.Pool().TryGet, fromSession} {
				m, b := r.pooled(7, size, get)
				reply, err := p.near.Call(r.ctx, m)
				b.Release()
				r.must(err)
				equal(r, "the reply's id", r.verify(reply.Message), 7)
				reply.Release()
			}
		}
		r.roundTrip(p.near, r.count(maxStamped, large))
		r.must(p.near.Close(r.ctx))
	}
}

func bothEndsSendInOrder(r *rig) {
	near, far, n := &ledger{r: r}, &ledger{r: r}, r.count(1000, 60)
	p := r.connect(plan{handler: far.handler(), dial: xio.DialConfig{Handler: near.handler()}})
	back := background(func() error { return r.traffic(p.far, 0, n, nil) })
	r.must(r.traffic(p.near, 0, n, nil))
	r.must(receive(r, back))
	equal(r, "handled by the server", far.handled(), n)
	equal(r, "handled by the client", near.handled(), n)
}

func concurrentCallers(r *rig) {
	p := r.serve(echo)
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			for i := range r.count(80, 5) {
				r.roundTrip(p.near, mixedSizes[(caller+i)%len(mixedSizes)]+caller)
			}
		})
	}
	callers.Wait()
}

func fragmentedStream(r *rig) {
	p := r.serve(echo)
	for _, step := range []int64{1, 7, 1021} {
		p.client.maxIO.Store(step)
		for _, size := range []int{0, 3, 600, int(step) * r.count(100, 17)} {
			r.roundTrip(p.near, size)
		}
	}
}

func scatterGather(r *rig) {
	p := r.serve(echo)
	for _, sizes := range [][]int{
		{}, {0}, {0, 0, 5}, {3, 0, 600, 0}, {small, 1}, {100, large, 0, small, 9}, {large, large},
		slices.Repeat([]int{10}, xio.MaxSegments), slices.Repeat([]int{1000}, xio.MaxSegments),
	} {
		m := xio.Message{Header: noise()[:xio.MaxHeaderSize]}
		for i, size := range sizes {
			segment := xio.Segment{Bytes: noise()[i:][:size]}
			if i%2 == 1 {
				_, b := r.pooled(i, size, p.client.Pool().TryGet)
				defer b.Release()
				segment = b.Segment()
			}
			m.Data = append(m.Data, segment)
		}
		reply, err := p.near.Call(r.ctx, m)
		r.must(err)
		same := func(a, b xio.Segment) bool { return bytes.Equal(a.Bytes, b.Bytes) }
		if !bytes.Equal(reply.Header, m.Header) || !slices.EqualFunc(reply.Data, m.Data, same) {
			r.Errorf("segments of %v bytes came back changed", sizes)
		}
		for i, segment := range reply.Data {
			if sum, ok := reply.Checksum(i); ok {
				equal(r, "checksum", sum, crc32.Checksum(segment.Bytes, crc32.MakeTable(crc32.Castagnoli)))
			}
		}
		reply.Release()
	}
}

func plainSlicesAreFreeOnReturn(r *rig) {
	book := &ledger{r: r}
	p := r.connect(plan{handler: book.handler()})
	p.client.stall()
	for id, size := range mixedSizes {
		m := stamped(id, size)
		m.Data = xio.Plain(bytes.Clone(m.Bytes()))
		r.must(p.near.Send(r.ctx, m))
		clear(m.Header)
		clear(m.Data[0].Bytes)
	}
	p.client.heal()
	r.must(p.near.Flush(r.ctx))
	equal(r, "handled", book.handled(), len(mixedSizes))
}

func retainedMessagesStayValid(r *rig) {
	for _, inline := range []bool{false, true} {
		kept := newKeeper()
		p := r.connect(plan{server: xio.Config{Window: 1 << 20}, handler: xio.Handler{Message: kept.handle, Inline: inline}})
		var requests []*xio.Request
		for id, size := range mixedSizes {
			r.must(p.near.Send(r.ctx, stamped(id, size)))
			requests = append(requests, receive(r, kept))
		}
		r.must(p.client.Close())
		r.must(p.server.Close())
		for id, request := range requests {
			equal(r, "the kept message", r.verify(request.Message), id)
			request.Release()
		}
	}
}

func forwardingToAnotherPeer(r *rig) {
	relay := r.node(xio.Config{})
	onward := relay.dial(r.node(xio.Config{}).listen(xio.Handler{Message: echo}))
	s := r.node(xio.Config{}).dial(relay.listen(xio.Handler{Message: func(request *xio.Request) {
		reply, err := onward.Call(request.Context(), request.Message)
		if err == nil {
			err = request.Reply(reply.Message)
		}
		reply.Release()
		r.is(err, nil)
	}}))
	for _, size := range mixedSizes {
		r.roundTrip(s, size)
	}
}

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

func receiverChoosesTheLanding(r *rig) {
	landings := r.pool(0)
	defer landings.Close()
	var chosen atomic.Uintptr
	place := func(_ *xio.Session, header []byte, size int) *mempool.Buffer {
		if chosen.Store(0); header[4] == 0 { // id 0 is left to the pool
			return nil
		}
		b, err := landings.TryGet(size)
		r.is(err, nil)
		chosen.Store(address(b.Bytes()))
		return b
	}
	landed := func(m xio.Message) {
		equal(r, "landed where chosen", address(m.Data[0].Bytes) == chosen.Load(), r.verify(m) != 0)
	}
	p := r.connect(plan{dial: xio.DialConfig{Handler: xio.Handler{Place: place}}, handler: xio.Handler{Place: place, Message: func(request *xio.Request) {
		landed(request.Message)
		echo(request)
	}}})
	for id, size := range []int{large, small + 1, large} {
		reply, err := p.near.Call(r.ctx, stamped(id, size))
		r.must(err)
		landed(reply.Message)
		reply.Release()
	}
	r.until("the landings are released", func() bool { return landings.Stats().Buffers == 0 })
}

func alignedData(r *rig) {
	aligned := func(m xio.Message) {
		equal(r, "offset in the page", address(m.Data[1].Bytes)%4096, 0)
		equal(r, "intact", bytes.Equal(m.Bytes(), noise()[:m.Len()]), true)
	}
	for _, inline := range []bool{false, true} {
		h := xio.Handler{AlignData: true, Inline: inline, Message: func(request *xio.Request) {
			aligned(request.Message)
			echo(request)
		}}
		p := r.connect(plan{handler: h, dial: xio.DialConfig{Handler: h}})
		for _, size := range []int{1, 512, 4096, 5000, small, large} {
			reply, err := p.near.Call(r.ctx, xio.Message{Header: []byte("odd"), Data: xio.Plain(noise()[:13], noise()[13:][:size])})
			r.must(err)
			aligned(reply.Message)
			reply.Release()
		}
	}
}

func oversizedMessages(r *rig) {
	const limit = 100 << 10
	p := r.connect(plan{server: xio.Config{MaxMessageSize: limit}, handler: xio.Handler{Message: func(request *xio.Request) {
		if request.Len() == 0 {
			r.is(request.Reply(stamped(0, limit+1)), xio.ErrTooLarge, xio.ErrNotSent)
		} else {
			echo(request)
		}
	}}})
	for _, m := range []xio.Message{
		stamped(0, limit+1), {Header: make([]byte, xio.MaxHeaderSize+1)}, {Data: make([]xio.Segment, xio.MaxSegments+1)},
	} {
		r.is(p.near.Send(r.ctx, m), xio.ErrTooLarge, xio.ErrNotSent)
		_, err := p.near.Call(r.ctx, m)
		r.is(err, xio.ErrTooLarge, xio.ErrNotSent)
	}
	_, err := p.near.Call(r.ctx, xio.Message{})
	if _, ok := errors.AsType[*xio.RemoteError](err); !ok {
		r.Errorf("an oversized reply gave %v", err)
	}
	r.says(err, "too large")
	r.roundTrip(p.near, limit)
	equal(r, "reconnects", p.near.Snapshot().Reconnects, 0)
}

// The pool has served other sizes first, and must give up all their slabs.
func largestMessageFitsThePool(r *rig) {
	const limit = 4 << 20
	book := &ledger{r: r}
	h := book.handler()
	h.AlignData = true
	p := r.connect(plan{server: xio.Config{Pool: r.pool(limit)}, handler: h})
	for id, size := range []int{small + 1, large, limit - 4096, small + 1} {
		m := stamped(id, size)
		m.Data = xio.Plain(m.Bytes()[:size-1], m.Bytes()[size-1:])
		r.must(p.near.Send(r.ctx, m))
	}
	r.is(p.near.Send(r.ctx, stamped(0, limit)), xio.ErrTooLarge)
	r.must(p.near.Flush(r.ctx))
	equal(r, "handled", book.handled(), 4)
}

func smallCallPassesALargeMessage(r *rig) {
	sizes := make(chan int, 2)
	p := r.connect(plan{handler: xio.Handler{Inline: true, Message: func(request *xio.Request) { sizes <- request.Len() }}})
	other := p.client.dial(p.uri)
	p.client.stallAfterWriting.Store(chunk)
	r.must(p.near.Send(r.ctx, xio.Message{Data: xio.Plain(noise()[:3*chunk], noise()[:3*chunk])}))
	r.until("it is under way", p.client.stalled.Load)
	r.must(other.Send(r.ctx, stamped(0, 10)))
	p.client.heal()
	equal(r, "the order of arrival", [2]int{receive(r, sizes), receive(r, sizes)}, [2]int{10, 6 * chunk})
}

func noAllocationPerMessage(r *rig) {
	if race.Enabled || r.Allocates {
		r.Skip("the race detector, or this transport's test double, allocates")
	}
	for _, inline := range []bool{true, false} {
		p := r.connect(plan{handler: xio.Handler{Message: echo, Inline: inline}})
		slots := make(chan struct{}, 64)
		op := xio.Op{OnReply: func(*xio.Reply, error) { <-slots }}
		for _, size := range []int{64, 4096, 64 << 10} {
			m, b := r.pooled(0, size, p.client.Pool().TryGet)
			n, plain := r.count(500, 200), stamped(0, size)
			for name, send := range map[string]func() error{
				"Send":                    func() error { return p.near.Send(r.ctx, m) },
				"Call with a plain slice": func() error { reply, err := p.near.Call(r.ctx, plain); reply.Release(); return err },
				"Start":                   func() error { slots <- struct{}{}; return p.near.Start(r.ctx, m, op) },
				"Call":                    func() error { reply, err := p.near.Call(r.ctx, m); reply.Release(); return err },
			} {
				// Queues, windows and workers grow at first, so the best round counts.
				best := float64(n)
				for round := 0; round < 20 && best >= 0.05; round++ {
					var before, after runtime.MemStats
					runtime.ReadMemStats(&before)
					for range n {
						if err := send(); err != nil {
							r.Fatal(err)
						}
					}
					r.must(p.near.Flush(r.ctx))
					runtime.ReadMemStats(&after)
					best = min(best, float64(after.Mallocs-before.Mallocs)/float64(n))
				}
				if best >= 0.05 {
					r.Errorf("%s of %d bytes, inline %v: %.2f allocations per message", name, size, inline, best)
				}
			}
			b.Release()
		}
	}
}

func fanOutSharesWrites(r *rig) {
	const sessions = 40
	handled, started := make(chan struct{}, sessions), make(chan int64, 1)
	p := r.serve(func(request *xio.Request) {
		if request.IsCall() {
			echo(request)
		} else {
			handled <- struct{}{}
		}
	})
	var others []*xio.Session
	for range sessions {
		others = append(others, p.client.dial(p.uri))
	}
	r.must(p.near.Start(r.ctx, xio.Message{}, xio.Op{OnReply: func(*xio.Reply, error) {
		started <- p.client.writes.Load()
		for _, s := range others {
			r.is(s.TrySend(xio.Message{}), nil)
		}
	}}))
	before := receive(r, started)
	for range sessions {
		receive(r, handled)
	}
	if writes := p.client.writes.Load() - before; writes > sessions/4 {
		r.Errorf("one callback sent on %d sessions of its link in %d writes", sessions, writes)
	}
}
