package rdmalab

import (
	"bytes"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

// twoAdapters returns a session with no option set, once it stripes over both cables.
func twoAdapters(t *testing.T, lab *Lab, server, client *xio.Endpoint, h xio.Handler) *xio.Session {
	s, _ := dial(t, client, lab.serve(t, server, h, 1, 3)...)
	Eventually(t, "both adapters are in use", func() bool {
		seen := s.Snapshot()
		return seen.Paths[0].InUse && len(seen.Stripes) == 2 && seen.Stripes[1].Up
	})
	return s
}

func twoAdaptersShareTheLoad(t *testing.T, lab *Lab) {
	const size, callers, rounds = 1 << 20, 3, 2
	attempts := 30
	if lab.Model != nil {
		attempts = 1000
	} else if lab.Windows {
		lab = lab.withoutWindows() // Soft-RoCE can hang when it resends packets between binds
	}
	server, client := lab.endpoint(t, xio.Config{}), lab.endpoint(t, xio.Config{})
	exposed, handles := must(server.Pool().TryGet(size)), make(chan xio.Handle, 1)
	defer exposed.Release()
	h := echo
	h.Event = func(e xio.Event) {
		if e.Kind == xio.EventUp && len(handles) == 0 {
			handles <- must(e.Session.Expose(exposed.Segment(), xio.RemoteRead)).Handle()
		}
	}
	want := noise(size)
	copy(exposed.Bytes(), want)
	s := twoAdapters(t, lab, server, client, h)
	handle, reconnects := <-handles, s.Snapshot().Reconnects

	call := func(local xio.Segment) error {
		copy(local.Bytes, want)
		reply, err := s.Call(patience(t), xio.Message{Data: []xio.Segment{local}})
		if err == nil {
			clear(local.Bytes)
			copy(local.Bytes, reply.Bytes())
			reply.Release()
		}
		return err
	}
	read := func(local xio.Segment) error { return s.Read(patience(t), xio.Transfer{Handle: handle, Local: local}) }
	for name, operation := range map[string]func(xio.Segment) error{"calls": call, "reads": read} {
		// The shares are of all rounds so far. The first may be uneven, as one adapter registers memory
		// before the other; and on the model a round is so short that one pause of a goroutine decides it.
		before := s.Snapshot().Stripes
		for attempt := 1; ; attempt++ {
			var all sync.WaitGroup
			for range callers {
				all.Go(func() {
					local := must(client.Pool().TryGet(size))
					defer local.Release()
					for range rounds {
						clear(local.Bytes())
						if err := operation(local.Segment()); err != nil || !bytes.Equal(local.Bytes(), want) {
							t.Errorf("%s: wrong bytes, or %v", name, err)
						}
					}
				})
			}
			all.Wait()
			after := s.Snapshot()
			if after.Reconnects != reconnects || len(after.Stripes) == 0 {
				t.Fatalf("%s: the link in use failed: %v; before that: %+v", name, after.LastError, before)
			}
			share := shareOfSecond(before, after.Stripes)
			if t.Logf("%s, round %d: the adapters carry %.0f%% and %.0f%%", name, attempt, 100-100*share, 100*share); share >= 0.4 && share <= 0.6 {
				break
			}
			if attempt == attempts || t.Failed() {
				t.Fatalf("%s are never shared evenly: %+v", name, s.Snapshot().Stripes)
			}
		}
	}
}

func shareOfSecond(before, after []session.Stripe) float64 {
	moved := func(i int) float64 {
		return float64(after[i].BytesIn + after[i].BytesOut - before[i].BytesIn - before[i].BytesOut)
	}
	return moved(1) / (moved(0) + moved(1))
}

func stripesCableLosesEverything(t *testing.T, lab *Lab) {
	l := newLoad(t)
	s := twoAdapters(t, lab, lab.endpoint(t, xio.Config{}), lab.endpoint(t, xio.Config{}), l.handler())
	stop, reconnects := l.start(s), s.Snapshot().Reconnects
	Eventually(t, "the stripe carries data", func() bool { return s.Snapshot().Stripes[1].BytesOut > 0 })
	losses := s.Snapshot().Stripes[1].Losses
	l.maxPause.Store(0)
	lab.SetLoss(3, true)
	Eventually(t, "the stripe is given up", func() bool { return s.Snapshot().Stripes[1].Losses > losses })
	l.flowsOver(s, transport.RDMA, lab.Addr(1).Host)
	t.Logf("longest pause: %v, after: %v", time.Duration(l.maxPause.Load()), s.Snapshot().Stripes[1].Err)
	if failures := stop(); failures != nil || s.Snapshot().Reconnects != reconnects {
		t.Errorf("calls failed, or the session moved: %v, %+v", failures, s.Snapshot())
	}
}
