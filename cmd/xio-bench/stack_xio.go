package main

import (
	"bytes"
	"context"
	"errors"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// greeting is the private data of a session on the xio API.
const greeting = "xio-bench"

type xioChannel struct{ session *xio.Session }

func dialXio(ctx context.Context, endpoint *xio.Endpoint, r route) (channel, error) {
	handler := xio.Handler{SendQueue: sendQueue}
	if r.responder != nil {
		handler = xioHandler(r.responder)
	}
	session, err := endpoint.DialWith(ctx, xio.DialConfig{
		Handler:   handler,
		Data:      []byte(greeting),
		NoUpgrade: r.noUpgrade,
		Stripe:    r.stripe,
		NoStripe:  r.noStripe,
		OwnLink:   true,
	}, r.uris...)
	if err != nil {
		return nil, err
	}
	return xioChannel{session}, nil
}

func (c xioChannel) control(ctx context.Context, body []byte) ([]byte, error) {
	reply, err := c.session.Call(ctx, xio.Message{Header: body})
	if err != nil {
		return nil, err
	}
	defer reply.Release()
	return bytes.Clone(reply.Header), nil
}

func (c xioChannel) buffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	return c.session.Buffer(ctx, n)
}

func (c xioChannel) starter(s *slot, op string) func() error {
	if op == opRead || op == opWrite {
		return c.remoteStarter(s)
	}
	callbacks := xio.Op{NoWait: true}
	if op == opSend {
		callbacks.OnReceipt = s.complete
	} else {
		callbacks.OnReply = func(reply *xio.Reply, err error) {
			if err == nil {
				s.check(reply.Header, reply.Data)
			}
			s.complete(err)
		}
	}
	return func() error { return c.session.Start(s.ctx, s.message, callbacks) }
}

func (c xioChannel) perform(s *slot, op string) error {
	if op == opRead || op == opWrite {
		return c.performRemote(s)
	}
	if op == opStream {
		return c.writeStream(s)
	}
	ctx := s.ctx
	if op == opSend {
		if err := c.session.Send(ctx, s.message); err != nil {
			return err
		}
		return c.session.Flush(ctx)
	}
	reply, err := c.session.Call(ctx, s.message)
	if err != nil {
		return err
	}
	s.check(reply.Header, reply.Data)
	reply.Release()
	return nil
}

func (c xioChannel) status() (transport string, reconnects uint64) {
	snapshot := c.session.Snapshot()
	return snapshot.Transport, snapshot.Reconnects
}

func (c xioChannel) close(ctx context.Context) {
	if err := c.session.Close(ctx); err != nil {
		c.session.Abort(err)
	}
}

// listenXio serves the xio API on uris.
func (s *server) listenXio(ctx context.Context, l *listening, uris []string) error {
	listener, err := l.endpoint.ListenWith(ctx, xio.ListenConfig{
		Accept: func(_ context.Context, offer *xio.Offer) error {
			if string(offer.Session.Peer().Data) != greeting {
				return errors.New("this is an xio-bench server on the xio API")
			}
			offer.Handler = xioHandler(s.newResponder(l.mode, xioChannel{offer.Session}))
			return nil
		},
	}, uris...)
	if err == nil {
		l.bound = append(l.bound, listener.Addrs()...)
	}
	return err
}

// xioHandler drops the errors of its replies: they mean that the session is over.
func xioHandler(r *responder) xio.Handler {
	inline := r.mode.Style == styleAsync
	return xio.Handler{
		Inline: inline, SendQueue: sendQueue, Stream: r.serveStream,
		Message: func(request *xio.Request) {
			switch {
			case len(request.Header) > stampSize:
				request.Retain()
				r.control(request.Header, func(body []byte) {
					_ = request.Reply(xio.Message{Header: body})
					request.Release()
				})
			case inline:
				answerRequest(r, request)
			default:
				r.guard(func() { answerRequest(r, request) })
			}
		},
		Event: func(event xio.Event) {
			if event.Kind == xio.EventClosed || event.Kind == xio.EventRestarted {
				r.close()
			}
		},
	}
}

func answerRequest(r *responder, request *xio.Request) {
	reply := r.job.Load().handle(request.Header, request.Data)
	if request.IsCall() {
		_ = request.Reply(xio.Message{Header: request.Header, Data: reply.data})
	}
	reply.end()
}
