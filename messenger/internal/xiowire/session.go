package xiowire

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/serial"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// forgetAfter is how long a session that a peer began stays in standby. Without an end,
// peers that come and go would fill the peer table.
const forgetAfter = time.Minute

// A session implements wire.Session with one xio session at a time; candidates.go chooses which.
//
// Whatever changes candidates runs as a task: one at a time, in order, with no lock held, and
// so free to call the messenger.
type session struct {
	wire    *Wire
	conn    wire.Conn
	policy  wire.Policy
	peer    wire.Peer // as dialled or admitted
	dialled bool
	tasks   serial.Queue

	current    atomic.Pointer[candidate] // the adopted one
	reconnects atomic.Uint64             // those of earlier xio sessions, and one for each new one

	mu  sync.Mutex // a leaf
	err error      // why the session has ended

	// Tasks alone use the rest.
	lossy, closing, finished bool
	cookie                   uint64
	dialling                 *candidate
	offers                   []*candidate // accepted from the peer, and not adopted yet
	redial, expiry           *time.Timer
	backoff                  backoff.Backoff // between xio sessions; each spaces out its own retries
}

func (w *Wire) newSession(peer wire.Peer, policy wire.Policy, c wire.Conn) *session {
	shared := &core.Unseal(w.cfg.Endpoint).Config
	return &session{
		wire: w, conn: c, policy: policy, peer: peer, lossy: peer.Lossy, cookie: rand.Uint64(),
		backoff: backoff.Backoff{Min: shared.MinBackoff, Max: shared.MaxBackoff},
	}
}

// after sets a timer whose task runs unless stop comes first.
func (s *session) after(timer **time.Timer, d time.Duration, task func()) {
	if *timer != nil || s.finished {
		return
	}
	var set *time.Timer
	set = time.AfterFunc(d, func() {
		s.tasks.Post(func() {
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

// end marks the session as ended. The first cause stands.
func (s *session) end(cause error) (first error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = cause
	}
	return s.err
}

func (s *session) Wanted() { s.tasks.Post(s.reconsider) }

func (s *session) Status() wire.Status {
	status := wire.Status{Reconnects: s.reconnects.Load()}
	if cand := s.current.Load(); cand != nil {
		now := cand.xs.Snapshot()
		status.Session, status.Transport, status.Local, status.Remote = cand.xs.ID(), now.Transport, now.Local, now.Remote
		status.Reconnects += now.Reconnects
		status.Sent, status.Acknowledged, status.Received = now.Requests.Sent, now.Requests.Acknowledged, now.Requests.Received
		status.WaitingFor = now.WaitingFor
	}
	return status
}

func (s *session) Close(ctx context.Context, hurry bool) (err error) {
	s.tasks.Post(func() { s.closing = true })
	if cand := s.current.Load(); cand != nil {
		cand.core().Close("session closed", hurry)
		err = cand.xs.Close(ctx)
	}
	s.Abort(wire.ErrClosed)
	return err
}

// Abort acts at once, since a task may be held up in one of the user's callbacks.
func (s *session) Abort(cause error) {
	cause = s.end(cause)
	if cand := s.current.Load(); cand != nil {
		cand.xs.Abort(cause)
	}
	s.tasks.Post(func() { s.finish(cause) })
}
