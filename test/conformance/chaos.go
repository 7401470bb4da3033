package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/xio"
)

// An audit compares what each sender was told with what the handlers saw.
type audit struct {
	r       *rig
	ids     atomic.Int64
	pending sync.WaitGroup

	mu       sync.Mutex
	handled  map[int]int
	outcomes map[int]error
}

func (a *audit) handle(request *xio.Request) {
	id := a.r.verify(request.Message)
	a.mu.Lock()
	a.handled[id]++
	a.mu.Unlock()
	if id%7 != 0 {
		echo(request)
		return
	}
	request.Retain()
	time.AfterFunc(time.Duration(id%5)*300*time.Microsecond, func() {
		a.r.verify(request.Message)
		echo(request)
		request.Release()
	})
}

// send makes one operation of any kind, which its sender may soon give up on.
func (a *audit) send(s *xio.Session, random *rand.Rand) {
	id := int(a.ids.Add(1))
	ctx, cancel := context.WithTimeout(a.r.ctx, time.Microsecond<<random.IntN(36))
	a.pending.Add(1)
	end := func(reply *xio.Reply, err error) {
		if reply != nil {
			equal(a.r, "the reply's id", a.r.verify(reply.Message), id)
		}
		a.mu.Lock()
		a.outcomes[id] = err
		a.mu.Unlock()
		cancel()
		a.pending.Done()
	}
	m := stamped(id, mixedSizes[random.IntN(len(mixedSizes))])
	op := xio.Op{NoWait: random.IntN(4) == 0}
	switch random.IntN(3) {
	case 0:
		reply, err := s.Call(ctx, m)
		end(reply, err)
		reply.Release()
		return
	case 1:
		op.OnReply = end
	default:
		op.OnReceipt = func(err error) { end(nil, err) }
	}
	if err := s.Start(ctx, m, op); err != nil {
		a.r.is(err, xio.ErrNotSent)
		end(nil, err)
	}
}

func (a *audit) check() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, err := range a.outcomes {
		switch times := a.handled[id]; {
		case err == nil && times == 1, errors.Is(err, xio.ErrNotSent) && times == 0, errors.Is(err, xio.ErrOutcomeUnknown) && times <= 1:
		default:
			a.r.Errorf("message %d was handled %d times, and its sender got %v", id, times, err)
		}
	}
}

// Both ends call, cancel and close from many goroutines while links are cut.
func outcomesAreTrueUnderChaos(r *rig) {
	endings := []func(p *pair){
		func(p *pair) { r.is(p.near.Close(r.ctx), nil) },
		func(p *pair) { r.is(p.server.Shutdown(r.ctx), nil) },
		func(p *pair) { p.far.Abort(nil) },
		func(p *pair) { r.is(p.client.Close(), nil) },
	}
	for round := range soak(200, r.links(8, len(endings))) {
		a := &audit{r: r, handled: map[int]int{}, outcomes: map[int]error{}}
		h := xio.Handler{Message: a.handle, Inline: round/len(endings)%2 == 1}
		cfg := xio.Config{MaxCalls: 16, SendQueueBytes: 1 << 20}
		p := r.connect(plan{client: cfg, server: cfg, handler: h, dial: xio.DialConfig{Handler: h}})
		var senders sync.WaitGroup
		var stop atomic.Bool
		for i := range 6 {
			s, random := [...]*xio.Session{p.near, p.far}[i%2], rand.New(rand.NewPCG(uint64(round), uint64(i)))
			senders.Go(func() {
				for !stop.Load() && s.Err() == nil {
					a.send(s, random)
					time.Sleep(time.Duration(random.IntN(50)) * time.Microsecond)
				}
			})
		}
		for cuts := 0; cuts <= 2; cuts++ {
			target := p.far.Snapshot().Requests.Started + uint64(r.count(100, 10))
			r.until("traffic flows", func() bool { return p.far.Snapshot().Requests.Started >= target })
			if cuts < 2 {
				[...]*node{p.client, p.server}[cuts].cut()
			}
		}
		endings[round%len(endings)](p)
		stop.Store(true)
		p.near.Abort(nil) // in case the farewell was lost
		p.far.Abort(nil)
		senders.Wait()
		a.pending.Wait()
		r.must(p.client.Close())
		r.must(p.server.Close())
		a.check()
	}
}
