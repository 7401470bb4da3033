package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// The message types, far above Ceph's own. A message's front stands for xio's header.
const (
	typeCall uint16 = 0x7b00 + iota
	typeSend
	typeControl
	typeReply
)

// A client's messengerChannel has a messenger to itself, since one holds a single connection to a peer.
type messengerChannel struct {
	messenger *messenger.Messenger
	conn      *messenger.Conn
}

func dialMessenger(ctx context.Context, endpoint *xio.Endpoint, r route) (channel, error) {
	server := messenger.Peer{Name: entity.OSD(0)}
	for _, uri := range r.uris {
		addr, err := entity.ParseAddr(uri)
		if err != nil {
			return nil, usageError{err}
		}
		server.Addrs = append(server.Addrs, addr)
	}
	var callbacks messenger.Dispatcher
	if r.responder != nil {
		callbacks = (&dispatcher{mode: r.responder.mode}).callbacks()
	}
	m, err := messenger.New(messenger.Config{
		Name:                 entity.Client(rand.Int64()),
		Dispatcher:           callbacks,
		Endpoint:             endpoint,
		Logger:               r.log,
		AllowUnauthenticated: true,
		SendQueue:            sendQueue,
		NoUpgrade:            r.noUpgrade,
		Stripe:               r.stripe,
		NoStripe:             r.noStripe,
		OwnLinks:             true,
	})
	if err != nil {
		return nil, err
	}
	m.SetDefaultPolicy(messenger.LosslessClient())
	ctx, cancel := context.WithTimeout(ctx, modeTimeout)
	defer cancel()
	conn, err := m.Connect(ctx, server)
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	conn.SetState(r.responder)
	return messengerChannel{m, conn}, nil
}

func (c messengerChannel) control(ctx context.Context, body []byte) ([]byte, error) {
	reply, err := c.conn.Call(ctx, messenger.Message{Type: typeControl, Front: body})
	if err != nil {
		return nil, err
	}
	defer reply.Release()
	return bytes.Clone(reply.Front), nil
}

func (c messengerChannel) buffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	return c.conn.Buffer(ctx, n)
}

func (c messengerChannel) starter(s *slot, op string) func() error {
	kind, callbacks := typeCall, messenger.Op{NoWait: true}
	if op == opSend {
		kind, callbacks.OnReceipt = typeSend, s.complete
	} else {
		callbacks.OnReply = func(reply *messenger.Received, err error) {
			if err == nil {
				s.check(reply.Front, reply.Data)
			}
			s.complete(err)
		}
	}
	return func() error {
		return c.conn.Start(s.ctx, messenger.Message{Type: kind, Front: s.message.Header, Data: s.message.Data}, callbacks)
	}
}

func (c messengerChannel) perform(s *slot, op string) error {
	ctx, message := s.ctx, messenger.Message{Type: typeCall, Front: s.message.Header, Data: s.message.Data}
	if op == opSend {
		message.Type = typeSend
		if err := c.conn.Send(ctx, message); err != nil {
			return err
		}
		return c.conn.Flush(ctx)
	}
	reply, err := c.conn.Call(ctx, message)
	if err != nil {
		return err
	}
	s.check(reply.Front, reply.Data)
	reply.Release()
	return nil
}

func (c messengerChannel) status() (transport string, reconnects uint64) {
	snapshot := c.conn.Snapshot()
	return snapshot.Transport, snapshot.Reconnects
}

func (c messengerChannel) close(ctx context.Context) {
	_ = c.messenger.Shutdown(ctx) // It ends the connection in any case, and operations report their own losses.
}

// listenMessenger serves the messenger API on uris.
func (s *server) listenMessenger(ctx context.Context, l *listening, uris []string) error {
	d := &dispatcher{server: s, mode: l.mode}
	osd, err := messenger.New(messenger.Config{Name: entity.OSD(0), Dispatcher: d.callbacks(), Endpoint: l.endpoint, Logger: s.Logger, AllowUnauthenticated: true})
	if err != nil {
		return err
	}
	l.messengers = append(l.messengers, osd)
	l.drainOnStop(func(ctx context.Context) error {
		err := osd.Shutdown(ctx)
		for conn := range d.adopted.Range {
			d.forget(conn.(*messenger.Conn), err)
		}
		return err
	})
	osd.SetDefaultPolicy(messenger.StatefulServer())
	if err := osd.Bind(ctx, uris...); err != nil {
		return err
	}
	for _, addr := range osd.Addrs() {
		uri := addr.String()
		if isCeph(uri) {
			uri, _, _ = strings.Cut(uri, "/") // A client needs no nonce.
		}
		l.bound = append(l.bound, uri)
	}
	return nil
}

// A dispatcher drops the errors of its replies: they mean that the connection is over.
type dispatcher struct {
	server  *server
	mode    mode
	adopted sync.Map // the connections that have a responder
}

func (d *dispatcher) callbacks() messenger.Dispatcher {
	callbacks := messenger.Dispatcher{Message: d.dispatch, Reset: d.forget}
	if d.mode.Style == styleAsync {
		callbacks.Fast = func(in *messenger.Received) bool {
			d.dispatch(in)
			return true
		}
	}
	return callbacks
}

func (d *dispatcher) dispatch(in *messenger.Received) {
	r, _ := in.Conn().State().(*responder)
	switch {
	case in.Type == typeOSDOp:
		_ = in.Reply(osdOpReply)
	case in.Type == typeControl:
		if r == nil {
			r = d.adopt(in.Conn())
		}
		in.Retain()
		r.control(in.Front, func(body []byte) {
			_ = in.Reply(messenger.Message{Type: typeReply, Front: body})
			in.Release()
		})
	case r == nil || in.Type != typeCall && in.Type != typeSend:
		_ = in.Fail(fmt.Errorf("an xio-bench server takes no message of type %d here", in.Type))
	case d.mode.Style == styleAsync:
		answerMessage(r, in)
	default:
		r.guard(func() { answerMessage(r, in) })
	}
}

func answerMessage(r *responder, in *messenger.Received) {
	reply := r.job.Load().handle(in.Front, in.Data)
	if in.Type == typeCall {
		_ = in.Reply(messenger.Message{Type: typeReply, Front: in.Front, Data: reply.data})
	}
	reply.end()
}

func (d *dispatcher) adopt(conn *messenger.Conn) *responder {
	r := d.server.newResponder(d.mode, messengerChannel{conn: conn})
	conn.SetState(r)
	d.adopted.Store(conn, nil)
	return r
}

// forget is called once no handler of conn can run any more.
func (d *dispatcher) forget(conn *messenger.Conn, _ error) {
	if _, ok := d.adopted.LoadAndDelete(conn); ok {
		conn.State().(*responder).close()
	}
}
