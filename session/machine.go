package session

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// Replies have a lane of their own, so that they pass requests that nobody will admit yet.
const (
	requests = iota
	replies
)

// A machine is one end of a session. mu guards it, its connections and its messages, and
// comes first in the lock order of package core. The application's code never runs under it.
type machine struct {
	mu sync.Mutex
	// flush, if set, is written to by whoever unlocks.
	flush core.Port

	table *table
	cfg   *core.SessionConfig
	owner core.Owner
	opts  core.Options
	log   *trace.Log

	conn *connection // the one in use, if any
	out  [2]sender
	in   [2]receiver
	calls
	dispatcher
	acks
	remoteMemory *remote

	id          uint64
	token       wire.Token
	terms       wire.Terms
	peer        core.Peer
	established bool
	inSetup     *list.Element // its place in table.setups
	epoch       uint64
	conns       []*connection // all that are not closed
	dialler
	outage

	state       State
	since       core.Time
	closing     bool // this end has closed, or sent its FIN
	peerClosing bool
	peerLast    uint64 // the last request, by the peer's FIN
	closeReason string
	refusal     error // why no new request is taken
	ended       error
	ending      core.Change
	timers

	ages              ages
	bytesOut, bytesIn uint64
	reported          core.Traffic
}

func (t *table) newMachine() *machine {
	s := &machine{table: t, cfg: &t.cfg, log: t.cfg.Log, since: t.cfg.Host.Now()}
	s.timer = t.cfg.Host.NewTimer(s.tick)
	s.dispatchLater, s.workLater = s.dispatchOffLoop, func() { s.Work(false) }
	for lane := range s.out {
		s.out[lane].next = 1
	}
	return s
}

func (s *machine) unlock() {
	port := s.flush
	if port == nil {
		s.mu.Unlock()
		return
	}
	s.flush = nil
	s.mu.Unlock()
	port.Flush()
}

// wake asks for a turn to write. A direct wake writes on this goroutine, if the link is
// idle; any other leaves it to the progress loop, which can combine many.
func (s *machine) wake(direct bool) {
	c := s.conn
	if c == nil || c.queued {
		return
	}
	c.queued = true
	c.ch.Wake()
	if direct && !s.dispatching && !c.ch.Busy() {
		s.flush = c.link.Port
	} else {
		c.link.Port.Notify()
	}
}

func (s *machine) ID() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.id
}

func (s *machine) Peer() core.Peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peer
}

func (s *machine) Log() *trace.Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log
}

func (s *machine) Lender() transport.Lender {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == nil {
		return nil
	}
	return s.conn.link.Lender
}

func (s *machine) Abort(cause error) {
	s.Refuse(wire.Farewell{Code: wire.CodeReset, Reason: wire.Text(cause.Error())}, cause)
}

func (s *machine) Refuse(farewell wire.Farewell, cause error) {
	s.mu.Lock()
	defer s.unlock()
	s.end(cause, farewell, false)
}

// fail ends the session for a reason of its own.
func (s *machine) fail(cause error) {
	farewell := core.Farewell(cause)
	if s.established || s.dial != nil {
		farewell.Code = wire.CodeReset
	}
	s.end(cause, farewell, false)
}

func (s *machine) refuse(cause error) {
	if s.refusal == nil {
		s.refusal = cause
		s.openRooms()
	}
}

func (s *machine) updateState() {
	state := Connecting
	switch {
	case s.ended != nil:
		state = Closed
	case s.conn != nil:
		state = s.conn.state
	case s.joining != nil:
		state = s.joining.state
	case s.established:
		state = Reconnecting
	}
	if state != s.state {
		s.log.Trace("session state", zap.Stringer("from", s.state), zap.Stringer("to", state))
		s.state, s.since = state, s.cfg.Host.Now()
	}
}

// end gives every operation its outcome and frees all that the application does not hold.
func (s *machine) end(cause error, farewell wire.Farewell, orderly bool) {
	if s.ended != nil {
		return
	}
	s.unbind(cause)
	s.salvageReplies()
	// If both FINs were seen and nothing is outstanding, only the last word was lost.
	if !orderly && s.closing && s.peerClosing && s.quiet() {
		cause, orderly = s.refusal, true
	}
	s.ended, s.refusal = cause, cause
	s.ending = core.Change{Kind: core.ChangeEnded, Err: cause, Orderly: orderly, Restarted: s.peerRestarted && !orderly}
	if outcome := s.loss(); outcome != nil {
		s.ending.Loss = outcome(cause)
	}
	s.closeOutage() // cause says it all
	// Whoever sees the end finds all freed, and whoever is woken with an error sees the end.
	var greetings []context.CancelCauseFunc
	for _, c := range slices.Clone(s.conns) {
		if c.greeting != nil {
			greetings, c.greeting = append(greetings, c.endGreeting), nil
		}
		c.close(farewell)
	}
	s.free(cause)
	if orderly || !s.established || errors.Is(cause, core.ErrClosed) {
		s.log.Debug("session closed", zap.Error(cause))
	} else {
		s.log.Warn("session failed", zap.Error(cause))
	}
	if s.owner != nil {
		s.reportEnd()
	}
	for _, end := range greetings {
		end(cause)
	}
	s.wakeAll(cause)
	s.progress()
}

// free gives back what an ended session holds. Tombstones keep what failCalls needs to know.
func (s *machine) free(cause error) {
	s.stopLookups()
	s.endRemote(cause)
	s.voidOutgoing()
	s.dropIncoming()
	s.releaseWindows()
	s.table.unregister(s)
	s.table.leaveSetup(s)
	s.reportFate()
	s.timer.Stop()
	s.updateState()
}

func (s *machine) wakeAll(cause error) {
	s.failCalls(cause)
	s.dropOutgoing()
	s.endFlushes()
	s.openRooms()
	for in := s.oldest; in != nil; in = in.newer {
		in.cancel(cause)
	}
}

func (s *machine) reportEnd() { s.owner.Changed(s.ending) }

// explain adds the state of the link to why an operation failed.
func (s *machine) explain(cause error) error {
	if s.conn != nil || s.firstCause == nil || errors.Is(cause, s.firstCause) {
		return cause
	}
	if s.lastCause.Error() == s.firstCause.Error() {
		return fmt.Errorf("%w; link down: %w", cause, s.firstCause)
	}
	return fmt.Errorf("%w; link down: %w; last try: %w", cause, s.firstCause, s.lastCause)
}
