package rdmalab

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
	"github.com/goxio/goxio/mempool"
)

// closeOnFailure does what the layer above would. A handle can fail after its last write
// has returned, and its idle peer learns of that only when it is closed.
func closeOnFailure(ends ...end) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stopping:
				return
			case <-time.After(20 * time.Millisecond):
			}
			for _, e := range ends {
				if e.cause() != nil {
					e.Close()
				}
			}
		}
	}()
	return func() { close(stopping); <-stopped }
}

// wholeLife makes every kind of call that the transport has, and stops at the first error.
func wholeLife(t *testing.T, lab *Lab, pool *mempool.Pool) error {
	ctx := patience(t)
	var copying atomic.Bool
	cfg := rdma.Config{Provider: lab.Provider, CloseWait: 40 * time.Millisecond,
		Log: failOnAbandoned(t, func(line string) { copying.CompareAndSwap(false, strings.HasSuffix(line, "copied")) })}
	server, client := rdma.New(cfg), rdma.New(cfg)
	defer server.Close()
	defer client.Close()
	ln, err := server.Listen(ctx, lab.Addr(1))
	if err != nil {
		return err
	}
	defer ln.Close()
	dialled, err := client.Dial(ctx, lab.Across(1, ln.Addr().Port), nil)
	if err != nil {
		return err
	}
	defer dialled.Close()
	accepted := must(ln.Accept())
	defer accepted.Close()
	a, b := newEnd(dialled), newEnd(accepted)
	a.hopeless, b.hopeless = copying.Load, copying.Load
	defer closeOnFailure(a, b)()
	if err := errors.Join(exchange(a, b, 60<<10), exchange(b, a, 10)); err != nil {
		return err
	}
	if err := place(pool, a, b, 100); err != nil {
		return err
	}
	far, near := must(pool.TryGet(100)), must(pool.TryGet(100))
	defer far.Release()
	defer near.Release()
	target, ok := b.Expose(far, far.Bytes(), false, true)
	if !ok {
		return errNoGrant
	}
	if err := reach(a, b, near); err != nil {
		return err
	}
	return a.access(true, transport.Piece{Bytes: near.Bytes(), Buffer: near, Target: target})
}

// The model reports leaks, and the test's time limit hangs.
func TestFailingEachCallLeaksNothing(t *testing.T) {
	t.Parallel()
	for _, profile := range verbstest.Profiles {
		t.Run(profile.Name, func(t *testing.T) {
			t.Parallel()
			pool := newPool(t)
			lab := Model(t, verbstest.Config{Profile: profile})
			check(t, wholeLife(t, lab, pool))
			names, failures := slices.Sorted(maps.Keys(lab.Model.Calls())), 0
			for _, name := range names {
				for n := 1; ; n++ {
					before := lab.Model.Calls()[name]
					lab.Model.FailCall(name, n)
					err := wholeLife(t, lab, pool)
					awaitStragglers(lab.Counts, 0)
					if objects := lab.Counts().Objects; objects != 0 || pool.Stats().Buffers != 0 || errors.Is(err, context.DeadlineExceeded) {
						t.Fatalf("failing %s number %d left %d objects and %d buffers: %v", name, n, objects, pool.Stats().Buffers, err)
					}
					if lab.Model.Calls()[name]-before < n {
						check(t, err) // the fault never came
						break
					}
					failures++
				}
			}
			if t.Logf("%d failures of %d kinds of call", failures, len(names)); len(names) < 23 {
				t.Errorf("only %q were reached", names)
			}
		})
	}
}

func TestTeardownIsBoundedWhenTheDeviceIsNoHelp(t *testing.T) {
	t.Parallel()
	onProfiles(t, func(t *testing.T, lab *Lab) {
		p := lab.pair(t, rdma.Config{MaxPinned: tinyPool, CloseWait: 4 * time.Millisecond})
		a, b := p.connect(t)
		lab.Model.SetFaults(verbstest.Faults{SwallowFlushes: true, Calls: map[string]syscall.Errno{"rdma_disconnect": syscall.EINVAL}})
		for range 200 {
			c, d := p.connect(t)
			d.Close()
			_, _ = c.fill(noise(64 << 10)) // these never complete
			c.Close()
		}
		check(t, exchange(a, b, 256<<10))
	})
}

// The peer's credits keep coming, but no place in the send queue is freed.
func TestLateSendCompletionsOverflowNothing(t *testing.T) {
	t.Parallel()
	onProfiles(t, func(t *testing.T, lab *Lab) {
		a, b := lab.pair(t, rdma.Config{}).connect(t)
		lab.Model.SetFaults(verbstest.Faults{HoldSendCompletions: true})
		before, depth := lab.Counts().SendRequests, int64(42)
		check(t, together(func() error {
			for range 200 {
				if err := errors.Join(exchange(a, b, 10), exchange(b, a, 10)); err != nil {
					return err
				}
			}
			return nil
		}, func() error {
			defer lab.Model.SetFaults(verbstest.Faults{})
			Eventually(t, "a send queue is full", func() bool { return lab.Counts().SendRequests-before >= 2*(depth-4) })
			time.Sleep(20 * time.Millisecond) // time to overflow, if it would
			return nil
		}))
	})
}

// QP numbers are reused at once, in a group whose queue still holds the old completions.
func TestStaleCompletionsMissTheNewConnection(t *testing.T) {
	t.Parallel()
	onProfiles(t, func(t *testing.T, lab *Lab) {
		p := lab.pair(t, rdma.Config{MaxPinned: tinyPool, CloseWait: time.Nanosecond})
		p.connect(t)
		for range 100 {
			a, b := p.connect(t)
			check(t, exchange(b, a, 100))
			_, _ = a.fill(noise(64 << 10))
			_, _ = b.fill(noise(64 << 10))
			check(t, together(a.Close, b.Close))
		}
	})
}

func TestDeviceEvents(t *testing.T) {
	t.Parallel()
	for kind, fatal := range map[verbs.DeviceEventKind]bool{
		verbs.DeviceFatal: true, verbs.CQError: true, verbs.SRQError: true, verbs.LIDChange: true,
		verbs.SMChange: false, verbs.GIDChange: false, verbs.ClientReregister: false, verbs.PortActive: false,
	} {
		t.Run(kind.String(), func(t *testing.T) {
			lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
			p := lab.pair(t, rdma.Config{})
			a, b := p.connect(t)
			lab.Model.Emit(1, kind)
			if fatal {
				wantError(t, b.failure(), kind.String())
				p.connect(t)
				return
			}
			check(t, exchange(a, b, 64<<10))
			lab.Model.Emit(1, verbs.DeviceFatal) // events keep their order, so this must be the first cause
			wantError(t, b.failure(), "device failed")
		})
	}
}

func TestRejectionWithoutItsText(t *testing.T) {
	lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
	p := lab.pair(t, rdma.Config{})
	lab.Model.SetFaults(verbstest.Faults{LoseRejectData: true, Calls: map[string]syscall.Errno{"rdma_accept": syscall.EINVAL}})
	_, err := p.client.Dial(patience(t), p.target, nil)
	wantError(t, err, "its accept failed; see its log")
}

func TestMemlockErrorsHaveARemedy(t *testing.T) {
	for name, cfg := range map[string]rdma.Config{"foreseen": {}, "from the device": {MaxPinned: 1 << 30}} {
		t.Run(name, func(t *testing.T) {
			lab := Model(t, verbstest.Config{Profile: verbstest.MLX5, Memlock: 64 << 10})
			_, err := lab.transport(t, cfg).Dial(patience(t), lab.Across(1, 1), nil)
			wantError(t, err, "need 512 KiB", "memlock limit is 64 KiB", "ulimit -l", "LimitMEMLOCK")
		})
	}
}

func TestFailedRegistrationIsNotRepeated(t *testing.T) {
	lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
	pool := newPool(t)
	a, _ := lab.pair(t, rdma.Config{}).connect(t)
	lab.Model.SetFaults(verbstest.Faults{Calls: map[string]syscall.Errno{"ibv_reg_mr": syscall.ENOMEM}})
	b := must(pool.TryGet(1 << 20))
	defer b.Release()
	before := lab.Counts().Calls
	for range 1000 {
		if a.CanPlace(b) {
			t.Fatal("an unregistered buffer can be placed")
		}
	}
	if calls := lab.Counts().Calls - before; calls > 100 {
		t.Errorf("1,000 payloads cost %d calls", calls)
	}
}

func TestPeerThatBreaksTheProtocolHurtsOnlyItself(t *testing.T) {
	for want, damage := range map[string]func(*verbs.Segment){
		"has no header":     func(s *verbs.Segment) { s.Bytes = s.Bytes[:3] },
		"unknown flags":     func(s *verbs.Segment) { s.Bytes[1] = 0x80 },
		"more credits than": func(s *verbs.Segment) { s.Bytes[0] = 255 },
		"out of turn":       func(s *verbs.Segment) { s.Bytes = s.Bytes[:4] },
	} {
		t.Run(want, func(t *testing.T) {
			lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
			p := lab.pair(t, rdma.Config{MaxPinned: tinyPool})
			a, b := p.connect(t)
			bad := &tap{Provider: lab.Provider, onPost: func(r *verbs.SendRequest) {
				if r.Op == verbs.OpSend {
					damage(&r.Segments[0])
				}
			}}
			h := must(lab.transport(t, rdma.Config{Provider: bad}).Dial(patience(t), p.target, nil))
			defer h.Close()
			accepted := must(p.ln.Accept())
			defer accepted.Close()
			_, _ = h.Write([]transport.Piece{{Bytes: []byte{1}}})
			wantError(t, newEnd(accepted).failure(), "broke the protocol", want)
			check(t, exchange(a, b, 256<<10))
		})
	}
}

// The peer's packets take every receive of a shared queue, also the one behind an idle neighbour's credit.
func TestPeerWithoutCreditsLeavesTheSharedQueueFull(t *testing.T) {
	const packets = 5 // with its control packet, the three receives of each of two handles
	lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
	p := lab.pair(t, rdma.Config{MaxPinned: tinyPool})
	a, b := p.connect(t)
	greedy := &tap{Provider: lab.Provider, onEvent: func(e *verbs.Event) {
		if e.Kind == verbs.Established {
			e.Params.Data[5] = packets
		}
	}}
	h := must(lab.transport(t, rdma.Config{Provider: greedy}).Dial(patience(t), p.target, nil))
	defer h.Close()
	accepted := must(p.ln.Accept())
	defer accepted.Close()
	must(h.Write([]transport.Piece{{Bytes: noise(packets * 8 << 10)}}))
	wantError(t, newEnd(accepted).failure(), "without a credit")
	check(t, a.write([]byte{1}))
	Eventually(t, "the neighbour's packet arrives", func() bool { return t.Failed() || must(b.Read(nil, make([]byte, 1))) == 1 })
}

// An adapter reports this only after minutes, so Soft-RoCE is not asked to.
func TestUnreachablePeerEndsTheDial(t *testing.T) {
	onProfiles(t, func(t *testing.T, lab *Lab) {
		p := lab.pair(t, rdma.Config{})
		lab.Model.SetFaults(verbstest.Faults{Unreachable: true})
		_, err := p.client.Dial(patience(t), p.target, nil)
		wantError(t, err, "peer unreachable", "check that the peer is up")
		lab.Model.SetFaults(verbstest.Faults{})
		p.connect(t)
	})
}
