package verbstest

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/verbs"
)

// A recorder takes the place of the test that a Fabric would fail.
type recorder struct {
	mu      sync.Mutex
	text    strings.Builder
	cleanup func()
}

func (r *recorder) Cleanup(f func()) { r.cleanup = f }

func (r *recorder) Errorf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(&r.text, format+"\n", args...)
}

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

const (
	depth = 4
	slot  = 64
)

// A side is one end of a connection, made by hand, with depth receives posted.
type side struct {
	id     verbs.ID
	device verbs.Device
	cq     verbs.CQ
	qp     verbs.QP
	region verbs.Region
	memory []byte
	events chan int
}

func newSide(id verbs.ID) *side {
	s := &side{id: id, memory: make([]byte, 2*depth*slot), events: make(chan int, 100)}
	s.device = must(id.OpenDevice(func(verbs.DeviceEvent) {}))
	s.cq = must(s.device.CreateCQ(2*depth, func(n int) { s.events <- n }))
	s.region = must(s.device.Register(s.memory, verbs.LocalWrite))
	s.qp = must(id.CreateQP(s.device, s.config()))
	for i := range depth {
		must(s.qp.PostRecv([]verbs.RecvRequest{{Segment: s.segment(depth + i)}}))
	}
	return s
}

func (s *side) config() verbs.QPConfig {
	return verbs.QPConfig{CQ: s.cq, SendDepth: depth, RecvDepth: depth, Segments: 1}
}

func (s *side) segment(i int) verbs.Segment {
	return verbs.Segment{Bytes: s.memory[i*slot:][:slot], Key: s.region.LocalKey()}
}

func (s *side) post(op verbs.Op, signaled bool, segments ...verbs.Segment) {
	_, _ = s.qp.PostSend([]verbs.SendRequest{{Op: op, Signaled: signaled, Segments: segments}})
}

func (s *side) next() verbs.Completion {
	var out [1]verbs.Completion
	for must(s.cq.Poll(out[:], false)) == 0 {
		time.Sleep(tick)
	}
	return out[0]
}

type world struct {
	manager  verbs.Manager
	listener verbs.ID
	a, b     *side
}

func connect(f *Fabric) *world {
	events := make(chan verbs.Event, 100)
	w := &world{manager: must(f.Open(func(e verbs.Event) { events <- e }))}
	addr := netip.AddrPortFrom(Addr(1), 1)
	w.listener = must(w.manager.NewID())
	ok(w.listener.Listen(addr, 1))
	id := must(w.manager.NewID())
	ok(id.ResolveAddr(Addr(0), addr, 0))
	ok(id.ResolveRoute(0))
	w.a = newSide(id)
	params := verbs.ConnParams{InitiatorDepth: 1, ResponderResources: 1}
	ok(id.Connect(params))
	for e := range events {
		if e.Kind == verbs.ConnectRequest {
			w.b = newSide(e.ID)
			break
		}
	}
	ok(w.b.id.Accept(params))
	return w
}

func (w *world) close() {
	for _, s := range []*side{w.a, w.b} {
		s.cq.Stop()
		for _, o := range []interface{ Close() error }{s.qp, s.region, s.cq, s.device, s.id} {
			_ = o.Close()
		}
	}
	_ = w.listener.Close()
	_ = w.manager.Close()
}

func report(profile Profile, seed uint64, use func(*world)) string {
	var r recorder
	w := connect(New(&r, Config{Profile: profile, Seed: seed}))
	use(w)
	w.close()
	r.cleanup()
	return r.text.String()
}

func TestCorrectUseIsNotReported(t *testing.T) {
	for _, profile := range Profiles {
		text := report(profile, 1, func(w *world) {
			must(w.a.cq.Poll(nil, true))
			copy(w.a.memory, "hello")
			w.a.post(verbs.OpSend, true, w.a.segment(0))
			w.a.cq.Ack(<-w.a.events)
			if sent, got := w.a.next(), w.b.next(); sent.Status != verbs.Success || got.Len != slot ||
				!bytes.Equal(w.b.segment(depth).Bytes, w.a.segment(0).Bytes) {
				t.Errorf("%s: sent %+v, received %+v", profile.Name, sent, got)
			}
			clear(w.a.memory[:slot])
		})
		if text != "" {
			t.Error(text)
		}
	}
}

func TestPlantedBugsAreCaught(t *testing.T) {
	for want, bug := range map[string]func(*world){
		"send queue overrun": func(w *world) {
			for range depth + 1 { // all finish, but no completion is polled
				w.a.post(verbs.OpWrite, true)
			}
		},
		"full of unsignalled": func(w *world) {
			for range depth {
				w.a.post(verbs.OpWrite, false)
			}
		},
		"missing event ack": func(w *world) {
			must(w.a.cq.Poll(nil, true))
			w.a.post(verbs.OpWrite, true)
			<-w.a.events
		},
		"buffer reused before its completion": func(w *world) {
			w.a.post(verbs.OpSend, true, w.a.segment(0))
			w.b.next() // the peer has it, which says nothing about our buffer
			w.a.memory[0]++
			w.a.next()
		},
		"zero-length SGE": func(w *world) { w.a.post(verbs.OpSend, true, verbs.Segment{Key: w.a.region.LocalKey()}) },
		"receiver not ready": func(w *world) {
			for range depth + 1 {
				w.a.post(verbs.OpSend, true, w.a.segment(0))
				w.a.next()
			}
		},
		"with 2 SGEs":             func(w *world) { w.a.post(verbs.OpSend, true, w.a.segment(0), w.a.segment(1)) },
		"not of this protection":  func(w *world) { w.a.post(verbs.OpSend, true, w.b.segment(0)) },
		"region deregistered":     func(w *world) { _ = w.a.region.Close() },
		"registration of zero":    func(w *world) { _, _ = w.a.device.Register(nil, 0) },
		"id destroyed before":     func(w *world) { _ = w.a.id.Close() },
		"on a destroyed QP":       func(w *world) { _ = w.a.qp.Close() },
		"leaked 1 of kind region": func(w *world) { must(w.a.device.Register(w.a.memory, 0)) },
		"cannot go inline": func(w *world) {
			_, _ = w.a.qp.PostSend([]verbs.SendRequest{{Op: verbs.OpSend, Inline: true, Segments: []verbs.Segment{w.a.segment(0)}}})
		},
		"too small for its QPs": func(w *world) {
			id := must(w.manager.NewID())
			ok(id.ResolveAddr(Addr(0), netip.AddrPortFrom(Addr(1), 1), 0))
			_, _ = id.CreateQP(w.a.device, w.a.config())
		},
	} {
		for seed, profile := range Profiles {
			if text := report(profile, uint64(seed), bug); !strings.Contains(text, want) {
				t.Errorf("%s: want a report of %q, got %q", profile.Name, want, text)
			}
		}
	}
}

func TestOnlyIWARPMindsWhoSendsFirst(t *testing.T) {
	for _, profile := range Profiles {
		text := report(profile, 1, func(w *world) { w.b.post(verbs.OpSend, true, w.b.segment(0)) })
		if strings.Contains(text, "sent first") != profile.IWARP {
			t.Errorf("%s: %q", profile.Name, text)
		}
	}
}

func TestSeedsReorderCompletions(t *testing.T) {
	replyFirst := map[bool]int{}
	for seed := range uint64(100) {
		report(MLX5, seed, func(w *world) {
			_, _ = w.a.qp.PostSend([]verbs.SendRequest{{ID: 1, Op: verbs.OpSend, Signaled: true}})
			w.b.next()
			w.b.post(verbs.OpSend, true)
			replyFirst[w.a.next().ID != 1]++
		})
	}
	if len(replyFirst) != 2 {
		t.Errorf("a reply overtook its request's completion: %v", replyFirst)
	}
}
