package xio

import (
	"cmp"
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

const defaultSendQueue = 1024

// A Handler is the application's side of a session. The zero Handler fails every request.
type Handler struct {
	// Message gets each request. Calls overlap, up to Config.MaxHandlers: they are handed to their
	// goroutines in order, which may enter Message in another. While a one-way message is
	// handled, nothing after it starts.
	Message func(*Request)
	// Stream gets each stream that the peer opens, on a goroutine of its own. It must see that the
	// stream is closed, before or after it returns. nil refuses streams.
	Stream func(*Stream)
	// Serial has Message get a session's requests strictly in order, each once it has returned
	// from the one before. It may block.
	Serial bool
	// Inline runs Message on the progress loop, one request at a time. It must not block.
	Inline bool
	// Place chooses where a request or reply of more than 16 KiB lands, and must not block.
	// It gives up its reference to the buffer, which takes the segments end to end from its
	// first byte. nil leaves the choice to the pool. After a link fault it may be asked again.
	Place func(s *Session, header []byte, size int) *mempool.Buffer
	// AlignData starts each message's last segment on a page boundary, as O_DIRECT needs.
	AlignData bool
	// Throttle, if set, admits requests. Replies pass it by.
	Throttle *Throttle
	// SendQueue is how many requests may wait for the peer's window before senders wait (1024).
	SendQueue int
	// Event gets the session's events in order, and may block. The first EventUp returns
	// before any request starts, and there is always exactly one final event.
	Event func(Event)

	sealedExchange //nolint:unused // core.Unseal reaches it
}

// The messenger gives its sessions an exchange of its own, in place of all but Event.
type sealedExchange = core.Sealed[*engine.Exchange] //nolint:unused // it is embedded

func (h *Handler) options(cfg *Config) engine.Options {
	handlers := cfg.MaxHandlers
	if h.Serial && !h.Inline {
		handlers = 1
	}
	return engine.Options{
		Inline: h.Inline || h.Message == nil, Align: h.AlignData, Place: h.Place != nil, Throttle: h.Throttle.unwrap(), Handlers: handlers,
		SendQueue: cmp.Or(max(h.SendQueue, 0), defaultSendQueue), SendQueueBytes: cfg.SendQueueBytes,
	}
}

// owner is a Session as its exchange and the protocol logic see it.
type owner Session

var requests engine.Views[Request]

func (o *owner) Inline(in *engine.Incoming) bool {
	o.handle(requests.Next(o.x), in)
	return true
}

func (o *owner) Handle(in *engine.Incoming) { o.handle(requests.One(in), in) }

func (o *owner) handle(r *Request, in *engine.Incoming) {
	if o.handler.Message != nil {
		r.Header, _ = in.Parts()
		r.Data, r.ref = in.Data, in.Ref()
		o.handler.Message(r)
	} else if in.Type != wire.TypeSend {
		_ = in.Ref().Fail(core.Verdict{Text: "the peer has no handler"}) // it fails only if nobody is left to tell
	}
}

func (o *owner) Complete(callback any, in *engine.Incoming, err error) {
	onReply, isCall := callback.(func(*Reply, error))
	switch {
	case !isCall:
		callback.(func(error))(err)
	case in == nil:
		onReply(nil, err)
	default:
		onReply(replyOf(in), nil)
	}
}

func (o *owner) Place(header []byte, size int) *mempool.Buffer {
	b := o.handler.Place((*Session)(o), header, size)
	if b != nil && b.Len() < size {
		o.core.Log().Warn("landing ignored", zap.Error(fmt.Errorf("the buffer from Place has %d bytes, for a message of %d", b.Len(), size)))
		b.Release()
		return nil
	}
	return b
}

func (*owner) RemoteError(v core.Verdict) error { return (*RemoteError)(&v) }

func (*owner) RejectError(f *wire.Farewell) error {
	return &RejectError{Code: f.Status, Reason: f.Reason, Data: f.Data}
}
