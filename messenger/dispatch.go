package messenger

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// owner is a Conn as its exchange sees it. It implements engine.Owner.
type owner Conn

type envelope struct {
	wire.Envelope
	c *Conn
}

func (e envelope) Wanted() { e.c.session.Wanted() }

var requests engine.Views[Received]

func (o *owner) Inline(in *engine.Incoming) bool {
	c, d := (*Conn)(o), &o.messenger.cfg.Dispatcher
	if in.Role == engine.Signal {
		c.session.Signal(in.Ref())
		return true
	}
	r := c.receive(requests.Next(c.x), in, true)
	if d.Fast != nil && d.Fast(r) {
		return true
	}
	if d.Message == nil {
		if n := c.messenger.unhandled.Add(1); trace.Worth(n) {
			c.log.Debug("msg not handled", zap.Uint16("type", r.Type), zap.Uint64("count", n))
		}
		_ = r.Fail(fmt.Errorf("no dispatcher takes messages of type %d", r.Type)) // only a call can be told
	}
	return d.Message == nil
}

func (o *owner) Handle(in *engine.Incoming) {
	d := &o.messenger.cfg.Dispatcher
	d.Message((*Conn)(o).receive(requests.One(in), in, d.Fast == nil))
}

func (o *owner) Complete(callback any, in *engine.Incoming, err error) {
	onReply, isCall := callback.(func(*Received, error))
	switch {
	case !isCall:
		callback.(func(error))(err)
	case in == nil:
		onReply(nil, err)
	default:
		onReply((*Conn)(o).answer(in), nil)
	}
}

// answer returns the application's face of an answer, which is recycled with it.
func (c *Conn) answer(in *engine.Incoming) *Received {
	r, ok := in.View.(*Received)
	if !ok {
		r = new(Received)
		in.View = r
	}
	r.Encode = nil
	return c.receive(r, in, true)
}

func (*owner) Place([]byte, int) *mempool.Buffer { return nil }

func (*owner) RemoteError(v core.Verdict) error { return (*xio.RemoteError)(&v) }
