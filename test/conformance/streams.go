package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/net/nettest"

	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

var streamScenarios = []func(*rig){
	streamIsANetConn, streamsSurviveFaults, streamFollowsItsSession, stalledStreamHoldsUpNothing,
	streamNeedsNoRoundTrip, abortIsNeverEOF, cutOffStreamIsNeverEOF, closeInTheMiddleOfAWrite, refusedStreams,
	openWaitsAtTheLimit, closeWaitsForStreams, streamsWaitForTheFirstEvent,
}

// A streamPair is a pair whose server hands its streams to the scenario.
type streamPair struct {
	*pair
	accepted chan *xio.Stream
}

func (r *rig) connectStreams(plan plan) *streamPair {
	accepted := make(chan *xio.Stream, 64)
	plan.handler.Stream = func(s *xio.Stream) { accepted <- s }
	return &streamPair{r.connect(plan), accepted}
}

func (r *rig) open(s *xio.Session, header string) *xio.Stream {
	r.Helper()
	stream, err := s.OpenStream(r.ctx, []byte(header))
	r.must(err)
	deadline, _ := r.ctx.Deadline()
	r.must(stream.SetDeadline(deadline))
	return stream
}

// ends returns both ends of a new stream.
func (p *streamPair) ends() (near, far *xio.Stream) {
	r := p.client.r
	near, far = r.open(p.near, ""), receive(r, p.accepted)
	deadline, _ := r.ctx.Deadline()
	r.must(far.SetDeadline(deadline))
	return near, far
}

func (r *rig) write(s *xio.Stream, text string) {
	r.Helper()
	_, err := io.WriteString(s, text)
	r.must(err)
}

// readRest demands text, and returns the error after it.
func (r *rig) readRest(s *xio.Stream, text string) error {
	r.Helper()
	got, err := io.ReadAll(s)
	equal(r, "what was read", string(got), text)
	if errors.Is(err, io.EOF) {
		r.Errorf("error %v matches io.EOF", err)
	}
	return err
}

func echoStream(s *xio.Stream) {
	defer s.Close()
	if _, err := s.WriteTo(s); err != nil {
		s.Abort(err)
	}
}

// echoed has size bytes echoed, which it writes in every way and size.
func (r *rig) echoed(s *xio.Session, seed byte, size int) error {
	stream, err := s.OpenStream(r.ctx, nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(r.ctx, func() { stream.Abort(r.ctx.Err()) })()
	source := rand.NewChaCha8([32]byte{seed})
	data, random := make([]byte, size), rand.New(source)
	_, _ = source.Read(data) // it never fails
	written := background(func() (err error) {
		for rest := data; len(rest) > 0 && err == nil; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(20)))
			if n%2 == 0 {
				_, err = stream.Write(rest[:n])
			} else {
				_, err = stream.ReadFrom(bytes.NewReader(rest[:n]))
			}
			rest = rest[n:]
		}
		return errors.Join(err, stream.CloseWrite())
	})
	got, err := io.ReadAll(stream)
	if err == nil && !bytes.Equal(got, data) {
		err = fmt.Errorf("the echo of %d bytes has %d, or other ones", size, len(got))
	}
	return errors.Join(err, <-written)
}

func (p *streamPair) testConn() {
	nettest.TestConn(p.client.r.T, func() (c1, c2 net.Conn, stop func(), err error) {
		near, err := p.near.OpenStream(p.client.r.ctx, nil)
		if err != nil {
			return nil, nil, nil, err
		}
		select {
		case far := <-p.accepted:
			return near, far, func() { near.Close(); far.Close() }, nil
		case <-near.Done():
			return nil, nil, nil, near.Err()
		}
	})
}

func streamIsANetConn(r *rig) { r.connectStreams(plan{}).testConn() }

func streamsSurviveFaults(r *rig) {
	h := xio.Handler{Stream: echoStream}
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	server.fragile.Store(true)
	client.fragile.Store(true)
	accepted := make(chan *xio.Session, 1)
	_, uri := server.listenWith(xio.ListenConfig{Handler: h, Accept: func(_ context.Context, o *xio.Offer) error { accepted <- o.Session; return nil }})
	near, far := client.dialWith(xio.DialConfig{Handler: h}, uri), receive(r, accepted)
	random, faults := rand.New(rand.NewPCG(3, 4)), r.links(40, 4)
	for fault := 0; fault < faults && !r.Failed(); fault++ {
		victim := [...]*node{client, server}[fault%2]
		fuse := &victim.cutAfterReading
		if fault%4 >= 2 {
			fuse = &victim.flipAfterReading
		}
		for fuse.Store(1 + random.Int64N(1<<random.IntN(20))); fuse.Load() > 0 && !r.Failed(); {
			var streams sync.WaitGroup
			for i, s := range []*xio.Session{near, far, near} {
				streams.Go(func() { r.is(r.echoed(s, byte(fault+i), 600<<10>>(3*i)), nil) })
			}
			streams.Wait()
		}
	}
	r.must(near.Close(r.ctx))
	if dials := client.dials.Load(); dials <= int64(faults/2) {
		r.Errorf("%d faults caused only %d dials", faults, dials)
	}
}

// A failover leaves a dead link, and the return a live one that still has data on it.
func streamFollowsItsSession(r *rig) {
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	l, best := server.listenWith(xio.ListenConfig{Handler: xio.Handler{Stream: echoStream}}, r.network.Listen(), r.network.Listen())
	second := r.dialURI(l.Addrs()[1])
	s := client.dialWith(xio.DialConfig{NoUpgrade: true}, best, second)
	lasting := r.open(s, "")
	defer lasting.Close()
	want := ""
	for i := range soak(20, 2) {
		if i%2 == 0 {
			client.block(best)
		} else {
			client.heal()
		}
		for moved := false; !moved; moved = s.Snapshot().Paths[1-i%2].InUse {
			r.must(r.echoed(s, byte(i), 200<<10))
		}
		r.write(lasting, fmt.Sprint(i))
		want += fmt.Sprint(i)
	}
	r.must(lasting.CloseWrite())
	r.must(r.readRest(lasting, want))
}

// fillWindow writes until the window is full, and returns how much that took.
func (r *rig) fillWindow(s *xio.Stream) int {
	r.Helper()
	r.must(s.SetWriteDeadline(time.Now().Add(r.stretch(30 * time.Millisecond))))
	n, err := s.Write(make([]byte, 8<<20))
	r.is(err, os.ErrDeadlineExceeded)
	r.must(s.SetWriteDeadline(time.Time{}))
	return n
}

func stalledStreamHoldsUpNothing(r *rig) {
	p := r.connectStreams(plan{handler: xio.Handler{Message: echo}})
	stalled, unread := p.ends()
	taken := r.fillWindow(stalled)
	if taken > 32<<10 {
		r.Errorf("a stream that nobody reads took %d bytes", taken)
	}
	go func() { echoStream(<-p.accepted) }()
	r.must(r.echoed(p.near, 1, r.count(4<<20, 300<<10)))
	r.must(receive(r, r.call(p.near, stamped(0, large))))
	r.must(stalled.Close())
	r.must(r.readRest(unread, string(make([]byte, taken))))
}

func streamNeedsNoRoundTrip(r *rig) {
	p := r.connectStreams(plan{})
	p.isolate()
	near := r.open(p.near, "header")
	r.write(near, "first bytes")
	r.must(near.Close())
	p.client.heal()
	far := receive(r, p.accepted)
	equal(r, "the header", string(far.Header()), "header")
	equal(r, "the session", far.Session(), p.far)
	r.must(r.readRest(far, "first bytes"))
	receive(r, far.Done())
	_, err := far.Write([]byte("late"))
	r.is(err, xio.ErrClosed, far.Err())
}

func abortIsNeverEOF(r *rig) {
	p := r.connectStreams(plan{})
	for _, halfClosed := range []bool{false, true} {
		near, far := p.ends()
		if r.write(near, "a part"); halfClosed {
			r.must(near.CloseWrite())
		}
		near.Abort(fmt.Errorf("the disk: %w", io.EOF))
		receive(r, far.Done())
		for _, s := range []*xio.Stream{near, far} {
			_, writeErr := s.Write([]byte("x"))
			for _, err := range []error{r.readRest(s, ""), writeErr, s.Err()} {
				r.is(err, xio.ErrAborted)
				r.says(err, "the disk")
			}
		}
		far.Close()
	}
	r.must(p.near.Close(r.ctx))
}

func cutOffStreamIsNeverEOF(r *rig) {
	p := r.connectStreams(plan{dial: xio.DialConfig{Lossy: true}})
	cutOff, cutOffFar := p.ends()
	whole, wholeFar := p.ends()
	r.write(cutOff, "a part")
	r.write(whole, "all")
	r.must(whole.Close())
	receive(r, wholeFar.Done())
	p.client.cut()
	receive(r, p.far.Done())
	r.is(r.readRest(cutOffFar, "a part"), xio.ErrOutcomeUnknown)
	r.must(r.readRest(wholeFar, "all"))
	r.is(r.readRest(cutOff, ""), xio.ErrOutcomeUnknown)
	r.is(p.near.Close(r.ctx), xio.ErrOutcomeUnknown)
	_, err := p.near.OpenStream(r.ctx, nil)
	r.is(err, xio.ErrNotSent)
}

func closeInTheMiddleOfAWrite(r *rig) {
	near, far := r.connectStreams(plan{}).ends()
	written := background(func() error { _, err := near.Write(make([]byte, 16<<20)); return err })
	_, err := far.Read(make([]byte, 1))
	r.must(err)
	r.must(near.Close())
	r.is(receive(r, written), xio.ErrClosed)
	_, err = io.Copy(io.Discard, far)
	r.is(err, xio.ErrAborted)
}

func refusedStreams(r *rig) {
	p := r.connect(plan{server: xio.Config{MaxStreams: 2}})
	for range 4 { // a refused stream frees its place by itself
		receive(r, r.open(p.near, "").Done())
	}
	s := r.open(p.near, "")
	err := r.readRest(s, "")
	r.is(err, xio.ErrNotSent)
	r.says(err, "no handler for streams")
	_, err = p.near.OpenStream(r.ctx, make([]byte, xio.MaxSetupData+1))
	r.is(err, xio.ErrNotSent, xio.ErrTooLarge)
	r.must(p.near.Close(r.ctx))

	small := r.connectStreams(plan{server: xio.Config{StreamMemory: 2 * 32 << 10}})
	near, far := small.ends()
	r.is(r.readRest(r.open(small.near, ""), ""), xio.ErrNotSent, xio.ErrLimit)
	far.Close()
	receive(r, near.Done())
	near.Close()
	go func() { echoStream(<-small.accepted) }()
	r.must(r.echoed(small.near, 1, 200<<10))
}

func openWaitsAtTheLimit(r *rig) {
	p := r.connectStreams(plan{server: xio.Config{MaxStreams: 1}})
	near, far := p.ends()
	// A stream counts until its handler has closed it too, so a peer cannot pile up handlers.
	near.Abort(nil)
	receive(r, far.Done())
	_, err := p.near.OpenStream(r.within(20*time.Millisecond), nil)
	r.is(err, xio.ErrNotSent, xio.ErrLimit, context.DeadlineExceeded)
	open := func() error { _, err := p.near.OpenStream(r.ctx, nil); return err }
	waiting := background(open)
	far.Close()
	r.must(receive(r, waiting))
	waiting = background(open)
	closed := background(func() error { return p.far.Close(r.ctx) })
	r.is(receive(r, waiting), xio.ErrNotSent, xio.ErrClosed)
	receive(r, p.accepted).Close()
	r.must(receive(r, closed))
}

func closeWaitsForStreams(r *rig) {
	p := r.connectStreams(plan{})
	near, far := p.ends()
	closed := background(func() error { return p.near.Close(r.ctx) })
	r.reaches(p.far, session.CloseWait)
	p.client.cut()
	r.write(near, "question")
	r.must(near.CloseWrite())
	r.must(r.readRest(far, "question"))
	r.write(far, "answer")
	r.must(far.Close())
	r.must(receive(r, closed))
	r.must(r.readRest(near, "answer"))

	p = r.connectStreams(plan{})
	near, far = p.ends()
	r.is(p.near.Close(r.within(20*time.Millisecond)), xio.ErrOutcomeUnknown, context.DeadlineExceeded)
	r.is(r.readRest(near, ""), xio.ErrOutcomeUnknown)
	r.is(r.readRest(far, ""), xio.ErrOutcomeUnknown, xio.ErrReset)
}

func streamsWaitForTheFirstEvent(r *rig) {
	proceed := make(chan struct{})
	p := r.connectStreams(plan{handler: xio.Handler{Event: func(xio.Event) { <-proceed }}})
	near := r.open(p.near, "")
	r.write(near, "early")
	r.must(near.Close())
	r.must(p.near.Close(r.ctx))
	equal(r, "streams handed over", len(p.accepted), 0)
	close(proceed)
	r.must(r.readRest(receive(r, p.accepted), "early"))
}
