package xiowire

import (
	"context"
	"fmt"
	"sync"

	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

var (
	emptyMessage   = xio.Message{Header: controlHeader(kindEmpty)}
	pingMessage    = xio.Message{Header: controlHeader(kindPing)}
	confirmMessage = xio.Message{Header: controlHeader(kindConfirm)}
)

// An envelope is the scratch space in which a message takes xio's shape. If the message has
// an outcome, the envelope stays with it and turns xio's callback into the messenger's.
type envelope struct {
	header   [headerSize]byte
	segments []xio.Segment

	link    *link
	outcome wire.Outcome
	// Made once, since a method value allocates.
	onReply   func(*xio.Reply, error)
	onReceipt func(error)
}

var envelopes sync.Pool

func newEnvelope() *envelope {
	e, _ := envelopes.Get().(*envelope)
	if e == nil {
		e = new(envelope)
		e.onReply, e.onReceipt = e.replied, e.finish
	}
	return e
}

func (e *envelope) pack(h *wire.Header, p *wire.Payload) xio.Message {
	var has parts
	if len(p.Front) > 0 {
		has, e.segments = hasFront, append(e.segments, xio.Segment{Bytes: p.Front})
	}
	if len(p.Middle) > 0 {
		has, e.segments = has|hasMiddle, append(e.segments, xio.Segment{Bytes: p.Middle})
	}
	putHeader(&e.header, kindMessage, has, h)
	if has == 0 {
		return xio.Message{Header: e.header[:], Data: p.Data}
	}
	e.segments = append(e.segments, p.Data...)
	return xio.Message{Header: e.header[:], Data: e.segments}
}

func (e *envelope) free() {
	clear(e.segments)
	e.segments, e.link, e.outcome = e.segments[:0], nil, nil
	envelopes.Put(e)
}

func (e *envelope) finish(err error) {
	outcome := e.outcome
	e.free()
	outcome.Finish(err)
}

func (e *envelope) replied(r *xio.Reply, err error) {
	if err != nil {
		e.finish(err)
		return
	}
	h := wire.Header{Seq: r.Seq()}
	switch k, err := parseHeader(r.Header, len(r.Data), &h); {
	case err != nil:
		e.link.xs.Abort(err)
		e.finish(wire.Unknown(err))
	case k == kindMessage:
		outcome := e.outcome
		e.free()
		outcome.Answer(h, reply{r})
	default:
		e.finish(nil)
	}
}

func (l *link) send(ctx context.Context, m *wire.Message) error {
	e, op := newEnvelope(), xio.Op{NoWait: true}
	switch e.link, e.outcome = l, m.Outcome; {
	case m.Call:
		op.OnReply = e.onReply
	case m.Outcome != nil:
		op.OnReceipt = e.onReceipt
	}
	err := l.xs.Start(ctx, e.pack(&m.Header, &m.Payload), op)
	if err != nil || m.Outcome == nil {
		e.free()
	}
	return err
}

// receive runs on xio's progress loop.
func (l *link) receive(r *xio.Request) {
	h := wire.Header{Seq: r.Seq()}
	k, err := parseHeader(r.Header, len(r.Data), &h)
	switch {
	case err != nil:
		r.Session().Abort(err)
	case k == kindMessage && l.adopted.Load():
		var call wire.Call
		if r.IsCall() {
			call = request{r}
		}
		l.session.conn.Deliver(h, request{r}, call)
	case k == kindPing && r.IsCall():
		_ = r.Reply(emptyMessage) // fails only with the session
	case k == kindConfirm && r.IsCall() && l.confirming.CompareAndSwap(true, false):
		r.Retain()
		l.session.post(func() {
			defer r.Release()
			l.session.confirmed(l, r)
		})
	default:
		r.Session().Abort(fmt.Errorf("%w: messenger message of kind %d out of turn", wire.ErrProtocol, k))
	}
}

// request implements wire.Inbound and wire.Call, and reply wire.Inbound. Each is one
// pointer, and so becomes an interface without allocating.
type (
	request struct{ *xio.Request }
	reply   struct{ *xio.Reply }
)

func (r request) Parts() (front, middle []byte, data []xio.Segment) { return unpack(&r.Message) }
func (r reply) Parts() (front, middle []byte, data []xio.Segment)   { return unpack(&r.Message) }

func (r request) Footer() wire.Footer { return footer(&r.Message, r.Checksum) }
func (r reply) Footer() wire.Footer   { return footer(&r.Message, r.Checksum) }

func (r request) Reply(h wire.Header, p wire.Payload) error {
	e := newEnvelope()
	err := r.Request.Reply(e.pack(&h, &p))
	e.free()
	return err
}

func (r request) Defer() { _ = r.Request.Reply(emptyMessage) } // fails only if the call is over

func unpack(m *xio.Message) (front, middle []byte, data []xio.Segment) {
	has, data := parts(m.Header[partsOffset]), m.Data
	if has&hasFront != 0 {
		front, data = data[0].Bytes, data[1:]
	}
	if has&hasMiddle != 0 {
		middle, data = data[0].Bytes, data[1:]
	}
	return front, middle, data
}

func footer(m *xio.Message, checksum func(segment int) (uint32, bool)) wire.Footer {
	f := wire.Footer{Flags: wire.FlagComplete}
	has := parts(m.Header[partsOffset])
	for i, segment := range m.Data {
		crc, ok := checksum(i)
		switch {
		case !ok:
			return wire.Footer{Flags: wire.FlagComplete | wire.FlagNoCRC}
		case i >= has.count():
			f.DataCRC = joinCRC(f.DataCRC, crc, len(segment.Bytes))
		case i == 0 && has&hasFront != 0:
			f.FrontCRC = crc
		default:
			f.MiddleCRC = crc
		}
	}
	return f
}
