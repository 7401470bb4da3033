package xiowire

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// The pause between one xio session and the dial for the next. xio spaces out its own retries.
const (
	minRedial = 10 * time.Millisecond
	maxRedial = 2 * time.Second
)

// forgetAfter is how long a session that a peer began stays in standby. Without an end,
// peers that come and go would fill the peer table.
const forgetAfter = time.Minute

// A session implements wire.Session with one xio session at a time: its link. This file is
// the side that senders use; links.go chooses the links.
//
// Whatever changes links runs as a task: one at a time, in order, with no lock held, and
// so free to call the messenger. Senders need only the atomics. mu is a leaf lock.
type session struct {
	wire    *Wire
	conn    wire.Conn
	policy  wire.Policy
	peer    wire.Peer // as dialled or admitted
	dialled bool

	current    atomic.Pointer[link] // the adopted link, until its losses are counted
	open       atomic.Pointer[link] // the same, while it takes messages
	waiting    atomic.Int32         // callers that want an open link
	reconnects atomic.Uint64        // those of earlier links, and one for each new link

	mu      sync.Mutex
	tasks   []func()
	running bool
	changed chan struct{} // closed and replaced when open or err changes
	err     error         // why the session has ended
	lost    error         // what an earlier link lost, until a Flush reports it

	// Tasks alone use the rest.
	lossy, closing, finished bool
	cookie                   uint64
	dialling                 *link
	offers                   []*link // accepted from the peer, and not adopted yet
	redial, expiry           *time.Timer
	backoff                  backoff.Backoff
}

func (w *Wire) newSession(peer wire.Peer, policy wire.Policy, c wire.Conn) *session {
	return &session{
		wire: w, conn: c, policy: policy, peer: peer, lossy: peer.Lossy,
		changed: make(chan struct{}),
		cookie:  rand.Uint64(),
		backoff: backoff.Backoff{Min: minRedial, Max: maxRedial},
	}
}

func (s *session) post(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks = append(s.tasks, task); !s.running {
		s.running = true
		go s.runTasks()
	}
}

func (s *session) postAndWait(task func()) {
	done := make(chan struct{})
	s.post(func() {
		defer close(done)
		task()
	})
	<-done
}

// after sets a timer whose task runs unless stop comes first.
func (s *session) after(timer **time.Timer, d time.Duration, task func()) {
	if *timer != nil || s.finished {
		return
	}
	var set *time.Timer
	set = time.AfterFunc(d, func() {
		s.post(func() {
			if *timer == set {
				*timer = nil
				task()
			}
		})
	})
	*timer = set
}

func stop(timer **time.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}

func (s *session) runTasks() {
	for {
		s.mu.Lock()
		tasks := s.tasks
		s.tasks, s.running = nil, len(tasks) > 0
		s.mu.Unlock()
		if len(tasks) == 0 {
			return
		}
		for _, task := range tasks {
			task()
		}
	}
}

// announce wakes those who wait for a link.
func (s *session) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})
}

// end ends the session for its callers. The first cause stands.
func (s *session) end(cause error) (first error) {
	defer s.announce()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = cause
	}
	return s.err
}

// await waits for an open link, and makes a session in standby dial.
func (s *session) await(ctx context.Context) (*link, error) {
	if l := s.open.Load(); l != nil {
		return l, nil
	}
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	s.post(s.reconsider)
	for {
		s.mu.Lock()
		changed, err := s.changed, s.err
		s.mu.Unlock()
		if l := s.open.Load(); l != nil || err != nil {
			return l, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// spent reports whether err means that l takes no more messages. They then stay with the
// messenger, for the next link or to fail with the session's cause.
func (s *session) spent(l *link, err error) bool {
	if !errors.Is(err, xio.ErrClosed) && l.xs.Err() == nil {
		return false
	}
	s.open.CompareAndSwap(l, nil)
	return true
}

func (s *session) TrySend(ctx context.Context, m wire.Message) error {
	l := s.open.Load()
	if l == nil {
		return wire.ErrFull
	}
	err := l.send(ctx, &m)
	// The cause of a context that has ended may be any error, and says nothing of l.
	if err != nil && ctx.Err() == nil && (errors.Is(err, xio.ErrFull) || s.spent(l, err)) {
		return wire.ErrFull
	}
	return err
}

func (s *session) Writable(ctx context.Context) error {
	for {
		l, err := s.await(ctx)
		if err != nil {
			return err
		}
		if err = l.xs.Writable(ctx); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil || !s.spent(l, err) {
			return nil
		}
	}
}

func (s *session) Ping(ctx context.Context) error {
	l, err := s.await(ctx)
	if err != nil {
		return wire.NotSent(err)
	}
	pong, err := l.xs.Call(ctx, pingMessage)
	if err == nil {
		pong.Release()
	}
	return err
}

func (s *session) Buffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	if l := s.open.Load(); l != nil {
		return l.xs.Buffer(ctx, n)
	}
	return s.wire.cfg.Endpoint.Pool().Get(ctx, n)
}

func (s *session) Status() wire.Status {
	status := wire.Status{Reconnects: s.reconnects.Load()}
	if l := s.current.Load(); l != nil {
		now := l.xs.Snapshot()
		status.Session, status.Transport, status.Local, status.Remote = l.xs.ID(), now.Transport, now.Local, now.Remote
		status.Reconnects += now.Reconnects
		status.Sent, status.Acknowledged, status.Received = now.Requests.Sent, now.Requests.Acknowledged, now.Requests.Received
		status.WaitingFor = now.WaitingFor
	}
	return status
}

func (s *session) Flush(ctx context.Context) error {
	if l := s.current.Load(); l != nil {
		if err := l.xs.Flush(ctx); err != nil {
			if l.xs.Err() != nil {
				s.recordLoss(l, err)
				return s.takeLoss(err)
			}
			return err
		}
	}
	return s.takeLoss(nil)
}

// recordLoss keeps what an ended link lost, once.
func (s *session) recordLoss(l *link, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !l.lossRecorded && s.lost == nil {
		s.lost = err
	}
	l.lossRecorded = true
}

// takeLoss returns the recorded loss, or else fallback. A live session reports each once.
func (s *session) takeLoss(fallback error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	lost := s.lost
	if lost == nil {
		return fallback
	}
	if s.err == nil {
		s.lost = nil
	}
	return lost
}

func (s *session) Close(ctx context.Context) (err error) {
	s.post(func() { s.closing = true })
	if l := s.current.Load(); l != nil {
		err = l.xs.Close(ctx)
	}
	s.Abort(wire.ErrClosed)
	return s.takeLoss(err)
}

// Abort acts at once, since a task may be held up in one of the user's callbacks.
func (s *session) Abort(cause error) {
	cause = s.end(cause)
	s.open.Store(nil)
	if l := s.current.Load(); l != nil {
		l.xs.Abort(cause)
	}
	s.post(func() { s.finish(cause) })
}
