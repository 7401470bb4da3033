package messenger

import (
	"context"
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	frames "github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// A Received is a message from a peer. It is valid until the callback that got it returns,
// unless that retains it. It counts against its throttle until its last release, which is
// also when the sender learns that it was handled. Its Message can be sent on as it is.
type Received struct {
	Message
	// Seq is the message's number in its session.
	Seq uint64

	conn *Conn
	ref  engine.Ref
	call bool // on an xio wire
}

// A Footer holds the checksums that the link verified, as standard CRC-32C.
type Footer struct {
	FrontCRC, MiddleCRC, DataCRC uint32
	Flags                        uint8
}

// The flags of a Footer, with Ceph's values.
const (
	FooterComplete = wire.FlagComplete // always set
	FooterNoCRC    = wire.FlagNoCRC    // the link has no checksums, and the CRCs are zero
)

// receive fills in r. first says that the application has not seen the message before.
func (c *Conn) receive(r *Received, in *engine.Incoming, first bool) *Received {
	r.setHeader(in.Header)
	r.Seq, r.conn, r.ref, r.call = in.Seq, c, in.Ref(), in.Type == frames.TypeCall
	if r.locate(); first && c.log.On() {
		c.traceReceived(r)
	}
	return r
}

func (r *Received) locate() {
	in := r.ref.Incoming()
	r.setParts(in.Header, in.Data)
}

// Conn returns the connection that the message came by.
func (r *Received) Conn() *Conn { return r.conn }

// Metadata returns the sender's Op.Metadata, or nil. It is valid as long as Front is.
func (r *Received) Metadata() []byte {
	_, metadata := r.ref.Incoming().Parts()
	return metadata
}

// Footer returns the message's checksums, without reading its bytes again.
func (r *Received) Footer() Footer { return Footer(wire.FooterOf(r.ref.Incoming())) }

// Context ends when the connection does. For a call on an xio wire it also ends when the
// caller gives up, or the message is released.
func (r *Received) Context() context.Context {
	if r.call {
		return r.ref.Context()
	}
	return r.conn.ctx
}

// Reply sends msg with r's tid. It never waits, and never fails for lack of room. On xio wires
// the first reply to a call passes the caller's throttle and both ends' queues, so it can
// overtake other messages. An answer that must keep its place can be sent with Conn.Send and
// r's tid instead. After r's last release Reply fails, and sends nothing.
func (r *Received) Reply(msg Message) (err error) {
	c := r.conn
	msg.Tid = r.Tid
	if err = msg.check(); err == nil && msg.Encode != nil {
		msg, err = msg.encoded(c.Features())
	}
	if err != nil {
		_ = r.Fail(err) // a caller should not wait for it
		return core.NotSent(err)
	}
	var p packed
	header, data := p.pack(&msg)
	err = r.ref.Reply(header, data, &engine.Op{Type: frames.TypeSend, Class: engine.Answer, Priority: msg.priority()})
	if err == nil && c.log.On() {
		c.traceMessage("msg replied", &msg)
	}
	return err
}

// Fail ends a call with an *xio.RemoteError as xio.Request.Fail does. msgr2 has no such
// thing, so a protocol for both wires puts its errors in replies.
func (r *Received) Fail(cause error) error {
	if !r.call {
		return core.NotSent(errors.New("only an unanswered call on an xio wire can be failed"))
	}
	return r.ref.Fail(core.VerdictOf[xio.RemoteError](cause))
}

// Retain keeps the message until a matching Release. Inside Dispatcher.Fast or Op.OnReply
// it may move the bytes: read Front, Middle and Data again afterwards.
func (r *Received) Retain() {
	if moved := r.ref.Retain(); moved {
		r.locate()
	}
}

// Release undoes a Retain, or frees the reply that Conn.Call returned. It panics if there
// was no reference to release, and does nothing to a nil Received.
func (r *Received) Release() {
	if r != nil {
		r.ref.Release()
	}
}
