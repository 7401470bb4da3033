package messenger

import (
	"cmp"
	"context"
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/messenger/internal/xiowire"
	"github.com/goxio/goxio/xio"
)

var errNoStreams = fmt.Errorf("%w: streams need an xio wire", xio.ErrMissingFeatures)

// OpenStream opens a stream, which the peer's Dispatcher.Stream gets; see xio.Session.OpenStream.
// It waits for the connection to be up. A stream outlives sockets as the connection does, but not
// the peer's process. It has no order with messages, no priority and no throttle.
func (c *Conn) OpenStream(ctx context.Context, header []byte) (*xio.Stream, error) {
	carrier, ok := c.session.(xiowire.Streamer)
	if !ok {
		return nil, core.NotSent(errNoStreams)
	}
	c.connecting.Add(1)
	defer c.connecting.Add(-1)
	c.session.Wanted()
	var session *xio.Session
	err := c.await(ctx, func(*condition) bool {
		if c.x.Out.IsOpen() {
			session = carrier.Current()
		}
		return session != nil
	})
	if session == nil {
		return nil, core.NotSent(cmp.Or(err, c.Err()))
	}
	return session.OpenStream(ctx, header)
}

// StreamHandler implements xiowire.StreamTaker.
func (w wireSide) StreamHandler() func(*xio.Stream) {
	handle := w.c.messenger.cfg.Dispatcher.Stream
	if handle == nil {
		return nil
	}
	return func(s *xio.Stream) { handle(w.c, s) }
}
