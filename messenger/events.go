package messenger

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// wireSide is a Conn as its wire sees it. It implements wire.Conn.
type wireSide struct{ c *Conn }

func (w wireSide) Up(peer wire.Peer) {
	c := w.c
	c.mu.Lock()
	news := c.err == nil && !c.isUp() // a move to a better path is none
	if news {
		c.since = time.Now()
	}
	if !c.accepted {
		peer.Addrs = c.peer.Addrs
	}
	c.features.Store(uint64(peer.Features))
	c.peer, c.up, c.everUp, c.fault = peer, true, true, nil
	c.mu.Unlock()
	s := c.session.Status()
	c.sessionID.Store(s.Session)
	c.countsHeld.Store(s.Transport == "v2")
	c.log.Debug("conn up", trace.ID("session", s.Session), zap.String("transport", s.Transport),
		zap.String("local", s.Local), zap.String("remote", s.Remote), zap.Stringer("peer_name", peer.Name),
		zap.Stringer("features", peer.Features), zap.Bool("lossy", peer.Lossy))
	callback := c.messenger.cfg.Dispatcher.Connect
	if c.accepted {
		callback = c.messenger.cfg.Dispatcher.Accept
	}
	if news && callback != nil {
		callback(c)
	}
}

func (c *Conn) isUp() bool { return c.up && c.fault == nil && c.err == nil }

func (c *Conn) noteFault(cause error) {
	if c.isUp() {
		c.since = time.Now()
	}
	c.fault, c.firstFault, c.lastFault = cmp.Or(c.fault, cause), cmp.Or(c.firstFault, cause), cause
}

func (w wireSide) Down(cause error) {
	c := w.c
	c.mu.Lock()
	c.noteFault(cause)
	live := c.err == nil
	c.mu.Unlock()
	c.log.Debug("conn down", zap.Error(cause))
	absent := errors.Is(cause, syscall.ECONNREFUSED) || errors.Is(cause, syscall.ENOENT) // a port, or a socket's path
	if refused := c.messenger.cfg.Dispatcher.Refused; refused != nil && live && absent {
		refused(c, cause)
	}
}

func (w wireSide) RemoteReset(cause error) {
	c := w.c
	c.mu.Lock()
	c.noteFault(cause)
	c.up, c.fault, c.lastReset = false, cause, cause
	c.resets++
	verdicts := c.abandonCalls(cause)
	if c.policy.ResetCheck {
		verdicts = append(verdicts, c.rejectAll(cause)...)
	}
	live := c.err == nil && !c.closing
	c.mu.Unlock()
	c.log.Debug("conn reset by peer", zap.Error(cause))
	if c.policy.ResetCheck { // the callback will drop the state that these belong to
		c.messenger.dispatch.discard(&c.inbox, cause, false)
	}
	reportAll(verdicts)
	if remoteReset := c.messenger.cfg.Dispatcher.RemoteReset; remoteReset != nil && live {
		remoteReset(c, cause)
	}
}

func (w wireSide) Closed(cause error) {
	c, m := w.c, w.c.messenger
	c.end(cause, false)
	c.mu.Lock()
	cause = c.err
	verdicts := c.abandonCalls(cause)
	news := !c.local && (c.everUp || !c.accepted)
	c.mu.Unlock()
	reportAll(verdicts)
	m.dispatch.close(&c.inbox, cause, func() {
		if reset := m.cfg.Dispatcher.Reset; reset != nil && news {
			reset(c, cause)
		}
		m.forget(c)
	})
}

func (w wireSide) Awaits(tid uint64) bool {
	w.c.mu.Lock()
	defer w.c.mu.Unlock()
	return w.c.awaited(tid) != nil
}

func (w wireSide) AwaitsAny() bool {
	w.c.mu.Lock()
	defer w.c.mu.Unlock()
	return w.c.calls.count > 0
}

func (w wireSide) Deliver(h wire.Header, in wire.Inbound, call wire.Call) {
	c, d := w.c, &w.c.messenger.cfg.Dispatcher
	if call == nil && h.Tid != 0 && c.answerByTid(h, in) {
		return
	}
	r := c.receive(h, in, call)
	r.delaysClose = c.countsHeld.Load()
	switch {
	case d.Fast != nil && d.Fast(r):
	case d.Message != nil:
		r.Retain()
		r.since = c.messenger.clock.stamp()
		c.messenger.dispatch.push(&c.inbox, r)
	default:
		if n := c.unhandled.Add(1); trace.Worth(n) {
			c.log.Debug("msg not handled", zap.Uint16("type", h.Type), zap.Uint64("count", n))
		}
		r.drop(fmt.Errorf("no dispatcher takes messages of type %d", h.Type))
	}
	r.delivered()
}

func (c *Conn) answerByTid(h wire.Header, in wire.Inbound) bool {
	c.mu.Lock()
	p := c.awaited(h.Tid)
	if p == nil {
		c.mu.Unlock()
		return false
	}
	op := c.settle(p)
	c.mu.Unlock()
	c.answer(op, h, in)
	return true
}
