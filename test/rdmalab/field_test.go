package rdmalab

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

func everyAcceptFails(t *testing.T, lab *Lab) {
	core, lines := observer.New(zap.InfoLevel)
	provider, heal := brokenAccepts(lab)
	server := endpointOn(t, provider, xio.Config{Logger: zap.New(core)})
	uris := lab.serve(t, server, echo, 1)
	client := lab.endpoint(t, xio.Config{Logger: zap.New(core)})
	const cause = "rdma_accept: invalid argument"
	_, err := client.Dial(patience(t), uris...)
	wantError(t, err, cause)

	start := time.Now()
	s := must(client.Open(xio.DialConfig{}, uris...))
	failures := func() uint64 { return s.Snapshot().Paths[0].Failures }
	Eventually(t, "several dials have failed", func() bool { return failures() >= 6 })
	// The pauses are at least half of 20 ms, doubling.
	if took := time.Since(start); took < 300*time.Millisecond {
		t.Errorf("six dials took only %v", took)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = s.Call(ctx, xio.Message{})
	if wantError(t, err, cause); !errors.Is(err, xio.ErrNotSent) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a call ended with %v", err)
	}
	queued := 0
	for ; s.TrySend(xio.Message{}) == nil; queued++ {
		if queued > 2048 {
			t.Fatal("the queue has no bound")
		}
	}
	var counted int
	for _, line := range lines.All() {
		if fields := line.ContextMap(); fields["count"] != nil || fields["failures"] != nil {
			counted++
		}
	}
	if t.Logf("%d dials, %d log lines, %d messages queued", failures()+1, lines.Len(), queued); lines.Len() > 12 || counted < 3 {
		t.Errorf("the log is %v", lines.All())
	}
	heal()
	check(t, s.Flush(patience(t)))
}

const retryExceeded = "transport retry counter exceeded"

func cableLosesEverythingAndHeals(t *testing.T, lab *Lab) {
	l := newLoad(t)
	s, events := dial(t, lab.endpoint(t, xio.Config{}), lab.serve(t, lab.endpoint(t, xio.Config{}), l.handler(), 1)...)
	stop := l.start(s)
	// Now and then the loss finds the sender with no link credit and nothing in flight. No
	// send can fail then, and silence ends the link.
	for tries := 0; events.cause(retryExceeded) == nil; tries++ {
		if tries == 5 {
			t.Fatalf("no send failed: %v", s.Snapshot().LastError)
		} else if tries > 0 {
			lab.SetLoss(1, false)
		}
		l.flowsOver(s, transport.RDMA, lab.Addr(1).Host)
		before := events.count(xio.EventDown)
		lab.SetLoss(1, true)
		Eventually(t, "the link fails", func() bool { return events.count(xio.EventDown) > before })
	}
	if lab.Model == nil {
		Shell(t, "ip neigh del 192.0.2.2 dev veth0") // as the entry would expire
	}
	Eventually(t, "resolution fails", func() bool { return events.cause("address resolution failed") != nil })
	lab.SetLoss(1, false)
	l.flowsOver(s, transport.RDMA, lab.Addr(1).Host)
	if failures := stop(); failures != nil {
		t.Errorf("calls failed: %v", failures)
	}
}

func cableStaysDeadPastTheResumeWindow(t *testing.T, lab *Lab) {
	l := newLoad(t)
	client := lab.endpoint(t, xio.Config{ResumeWindow: 500 * time.Millisecond})
	s, _ := dial(t, client, lab.serve(t, lab.endpoint(t, xio.Config{}), l.handler(), 1)...)
	stop := l.start(s)
	l.flowsOver(s, transport.RDMA, lab.Addr(1).Host)
	lab.SetLoss(1, true)
	_, early := s.Call(patience(t), xio.Message{})
	_, late := s.Call(patience(t), xio.Message{})
	var cause error = verbs.RetryExceeded
	if errors.Is(s.Snapshot().FirstError, xio.ErrPeerTimeout) { // the sender had no link credit
		cause = xio.ErrPeerTimeout
	}
	for _, err := range append(stop(), early, late) {
		if !errors.Is(err, cause) || !errors.Is(err, xio.ErrResumeExpired) {
			t.Errorf("a call ended with %v", err)
		}
	}
}

// threePaths returns a session under load that prefers adapter 1, then 3, then TCP.
func threePaths(t *testing.T, lab *Lab) (l *load, s *xio.Session, events *journal, stop func()) {
	l = newLoad(t)
	server := lab.endpoint(t, xio.Config{})
	ln := must(server.Listen(t.Context(), l.handler(), lab.Addr(1).String(), lab.Addr(3).String(), "tcp://127.0.0.1:0"))
	uris := ln.Addrs()
	for i, adapter := range []int{1, 3} {
		uris[i] = lab.Across(adapter, must(transport.ParseAddress(uris[i])).Port).String()
	}
	s, events = dial(t, lab.endpoint(t, xio.Config{}), uris...)
	stopLoad := l.start(s)
	l.flowsOver(s, transport.RDMA, lab.Addr(1).Host)
	return l, s, events, func() {
		if failures := stopLoad(); failures != nil {
			t.Errorf("calls failed: %v", failures)
		}
	}
}

func adaptersAreRemovedUnderLoad(t *testing.T, lab *Lab) {
	l, s, _, stop := threePaths(t, lab)
	defer stop()
	lab.RemoveAdapter(1)
	l.flowsOver(s, transport.RDMA, lab.Addr(3).Host)
	lab.RemoveAdapter(2) // this time at the dialler's end
	l.flowsOver(s, transport.TCP, "127.0.0.1")
	t.Logf("longest pause: %v", time.Duration(l.maxPause.Load()))
	lab.AddAdapter(2)
	l.flowsOver(s, transport.RDMA, lab.Addr(3).Host)
	lab.AddAdapter(1)
	l.flowsOver(s, transport.RDMA, lab.Addr(1).Host)
}

// The test demands that the fault is seen at once, not by a timeout, and reports the pause.
func portGoesDownUnderLoad(t *testing.T, lab *Lab) {
	l, s, _, stop := threePaths(t, lab)
	defer stop()
	l.maxPause.Store(0)
	lab.SetPort(0, false)
	l.flowsOver(s, transport.RDMA, lab.Addr(3).Host)
	t.Logf("pause after the port event: %v", time.Duration(l.maxPause.Load()))
	// On Soft-RoCE a send over the dead link may fail just before the event arrives.
	if cause := s.Snapshot().FirstError; !errors.Is(cause, verbs.LocalQPError) {
		wantError(t, cause, "is down")
	}
}

func cancelledCallLeavesItsBufferAlone(t *testing.T, lab *Lab) {
	const size = 2 << 20
	pool := newPool(t)
	server := lab.endpoint(t, xio.Config{})
	uris := lab.serve(t, server, xio.Handler{Message: func(r *xio.Request) {
		b := must(server.Pool().TryGet(size))
		defer b.Release()
		clear(b.Bytes())
		_ = r.Reply(xio.Message{Data: []xio.Segment{{Bytes: b.Bytes(), Buffer: b}}})
	}}, 1)

	// The reply lands in the caller's own memory, which gets a canary as soon as it is given back.
	backing := must(pool.TryGet(size))
	defer backing.Release()
	arena := must(mempool.NewRegion(backing.Bytes()))
	canary, returned := noise(size), make(chan struct{}, 1)
	cancels := make(chan func(), 1)
	s, err := lab.endpoint(t, xio.Config{}).DialWith(patience(t), xio.DialConfig{Handler: xio.Handler{
		Place: func(*xio.Session, []byte, int) *mempool.Buffer {
			select {
			case cancel := <-cancels:
				cancel()
				return must(arena.Buffer(0, size, func() { copy(backing.Bytes(), canary); returned <- struct{}{} }))
			default:
				return nil
			}
		}}}, uris...)
	check(t, err)
	for round := range 4 {
		ctx, cancel := context.WithCancel(t.Context())
		cancels <- func() { time.AfterFunc(time.Duration(round*round)*time.Millisecond, cancel) }
		reply, _ := s.Call(ctx, xio.Message{})
		reply.Release()
		<-returned
		must(s.Call(patience(t), xio.Message{})).Release() // the peer has gone on
		if cancel(); !bytes.Equal(backing.Bytes(), canary) {
			t.Fatalf("round %d: the peer wrote into a buffer that had been given back", round)
		}
	}
	check(t, arena.Close(patience(t)))
}

// The adapter is the kernel, which goes on acknowledging for a process that is stopped.
func TestGuestReceiverDiesAfterTheAdapterAcknowledged(t *testing.T) {
	lab := Guest(t)
	if lab.Profile.IWARP {
		t.Skip("Soft-iWARP has no counters")
	}
	child, uri := spawn(t, "serve", lab.Addr(1).String())
	s, _ := dial(t, lab.endpoint(t, xio.Config{ResumeWindow: time.Second}), uri)
	must(s.Call(patience(t), xio.Message{})).Release()
	check(t, child.Signal(syscall.SIGSTOP))
	_ = must(syscall.Wait4(child.Pid, nil, syscall.WUNTRACED, nil))

	received := func() string {
		return string(must(os.ReadFile("/sys/class/infiniband/rxe1/ports/1/hw_counters/rdma_sends")))
	}
	time.Sleep(200 * time.Millisecond) // the counter is cached for a moment, and acks are under way
	before := received()
	outcome := make(chan error, 1)
	check(t, s.Start(patience(t), xio.Message{Header: []byte("lost")}, xio.Op{OnReceipt: func(err error) { outcome <- err }}))
	Eventually(t, "the send has completed", func() bool { return received() != before })
	check(t, child.Kill())
	for what, err := range map[string]error{"the receipt": <-outcome, "Flush": s.Flush(patience(t))} {
		if !errors.Is(err, xio.ErrOutcomeUnknown) {
			t.Errorf("%s: %v", what, err)
		}
	}
}

func TestGuestAddressesAreResolvedAfresh(t *testing.T) {
	lab := Guest(t)
	if lab.Profile.IWARP {
		t.Skip("iWARP has no table of GIDs")
	}
	server, client := lab.endpoint(t, xio.Config{}), lab.endpoint(t, xio.Config{Linger: time.Millisecond})
	port := must(transport.ParseAddress(must(server.Listen(t.Context(), echo, "rdma://:0")).Addrs()[0])).Port
	call := func(addr transport.Address) (err error) {
		Eventually(t, "a call to "+addr.String()+" succeeds", func() bool {
			ctx := patience(t)
			var s *xio.Session
			if s, err = client.DialWith(ctx, xio.DialConfig{NoUpgrade: true, OwnLink: true}, addr.String()); err != nil {
				t.Log(err)
				time.Sleep(100 * time.Millisecond)
				return false
			}
			must(s.Call(ctx, xio.Message{Data: xio.Plain(noise(64 << 10))})).Release()
			err = s.Close(ctx)
			return true
		})
		Eventually(t, "the link is closed", func() bool { return len(client.Snapshot().Nexuses)+len(server.Snapshot().Nexuses) == 0 })
		return err
	}
	gidIndex := func() string {
		return Shell(t, "grep -l ffff:c633:6402 /sys/class/infiniband/rxe3/ports/1/gids/[0-9] 2>/dev/null; true")
	}
	check(t, call(lab.Across(3, port)))
	before := gidIndex()

	// Another address takes the old one's place in the GID table, and is alone on the link.
	Shell(t, "ip addr del 198.51.100.2/24 dev veth3")
	Eventually(t, "the GID is gone", func() bool { return gidIndex() == "" })
	Shell(t, "ip addr add 2001:db8::2/64 dev veth3 nodad")
	defer Shell(t, "ip addr del 2001:db8::2/64 dev veth3")
	check(t, call(transport.Address{Scheme: transport.RDMA, Host: "2001:db8::2", Port: port}))

	Shell(t, "ip addr add 198.51.100.2/24 dev veth3; ip neigh replace 198.51.100.1 lladdr 02:00:00:00:00:02 dev veth3")
	check(t, call(lab.Across(3, port)))
	if after := gidIndex(); after == before || !strings.Contains(after, "gids") {
		t.Errorf("the GID did not move: %q, then %q", before, after)
	}
}
