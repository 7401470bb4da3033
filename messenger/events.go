package messenger

import (
	"errors"
	"syscall"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/serial"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// wireSide is a Conn as its wire sees it. It implements wire.Conn.
type wireSide struct{ c *Conn }

func (w wireSide) Exchange() *engine.Exchange { return w.c.x }

func (w wireSide) Wanted() bool {
	w.c.x.Lock()
	defer w.c.x.Unlock()
	return w.c.x.Out.Wanted() || w.c.connecting.Load() > 0
}

func (w wireSide) Up(peer wire.Peer) {
	c, s := w.c, w.c.wireSession().Status()
	c.features.Store(uint64(peer.Features))
	news := c.standing.comeUp(peer, s.Session, !c.accepted)
	c.log.Debug("conn up", trace.ID("session", s.Session), zap.String("transport", s.Transport),
		zap.String("local", s.Local), zap.String("remote", s.Remote), zap.Stringer("peer_name", peer.Name),
		zap.Stringer("features", peer.Features), zap.Bool("lossy", peer.Lossy))
	c.setFault(nil)
	callback := c.messenger.cfg.Dispatcher.Connect
	if c.accepted {
		callback = c.messenger.cfg.Dispatcher.Accept
	}
	if news && callback != nil {
		serial.Shield(func() { callback(c) })
	}
}

// wireSession is for events, which may come before the peer table has given c its session.
func (c *Conn) wireSession() wire.Session {
	c.messenger.mu.Lock()
	defer c.messenger.mu.Unlock()
	return c.session
}

func (w wireSide) Open(carrier engine.Carrier) {
	x, features := w.c.x, w.c.features.Load()
	for done := false; !done; x.UnlockAndFlush() {
		x.Out.Revise(features)
		x.Lock()
		if done = !x.Carries(carrier); !done && x.Out.Open(features) {
			w.c.encodeFor.Store(features)
			done = true
		}
		x.Progress()
	}
}

// setFault gives the errors of operations a reason, unless their carrier has given a better one.
func (c *Conn) setFault(cause error) {
	c.x.Lock()
	defer c.x.UnlockAndFlush()
	if cause == nil || c.x.Out.Fault().First == nil {
		c.x.Out.SetFault(core.Fault{First: cause, Last: cause})
	}
	c.x.Progress()
}

func (w wireSide) Down(cause error) {
	c := w.c
	live := c.standing.goDown(cause, false)
	c.setFault(cause)
	c.log.Debug("conn down", zap.Error(cause))
	absent := errors.Is(cause, syscall.ECONNREFUSED) || errors.Is(cause, syscall.ENOENT) // a port, or a socket's path
	if refused := c.messenger.cfg.Dispatcher.Refused; refused != nil && live && absent {
		serial.Shield(func() { refused(c, cause) })
	}
}

func (w wireSide) RemoteReset(cause error) {
	c := w.c
	c.encodeFor.Store(engine.Unencoded)
	live := c.standing.goDown(cause, true)
	c.setFault(cause)
	c.log.Debug("conn reset by peer", zap.Error(cause))
	if c.policy.ResetCheck { // the callback will drop the state that these belong to
		c.x.Out.Reject(cause)
		c.x.In.Discard(cause, false)
	}
	if remoteReset := c.messenger.cfg.Dispatcher.RemoteReset; remoteReset != nil && live {
		serial.Shield(func() { remoteReset(c, cause) })
	}
}

func (w wireSide) Closed(cause error) {
	c, m := w.c, w.c.messenger
	c.end(cause, false)
	last := c.standing.get()
	c.x.Dispatch.WhenDrained(func() {
		defer m.forget(c)
		if reset := m.cfg.Dispatcher.Reset; reset != nil && !last.local && (last.everUp || !c.accepted) {
			reset(c, last.err)
		}
	})
}
