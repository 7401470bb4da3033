package messenger

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/messenger/internal/wire"
)

// A Received is a message from a peer. It is valid until the callback that got it returns,
// unless that retains it. It counts against its throttle until its last release, which is
// also when the sender learns that it was handled. Its Message can be sent on as it is.
type Received struct {
	Message
	// Seq is the message's number in its session.
	Seq uint64

	conn *Conn
	in   wire.Inbound
	call wire.Call

	next  *Received // in its connection's inbox
	since stamp     // when it was put there

	// A message that is never retained needs no count. kept is set during delivery, before
	// any other goroutine can have the message.
	kept        bool
	delaysClose bool // while kept
	refs        atomic.Int32
	answered    atomic.Bool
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

var receivedPool = sync.Pool{New: func() any { return new(Received) }}

func (c *Conn) receive(h wire.Header, in wire.Inbound, call wire.Call) *Received {
	r := receivedPool.Get().(*Received)
	r.Seq, r.Tid, r.Type, r.Priority = h.Seq, h.Tid, h.Type, h.Priority
	r.Version, r.CompatVersion, r.DataOffset = h.Version, h.CompatVersion, h.DataOffset
	r.conn, r.in, r.call = c, in, call
	r.locate()
	if c.log.On() {
		c.traceReceived(r)
	}
	return r
}

func (r *Received) locate() { r.Front, r.Middle, r.Data = r.in.Parts() }

// Conn returns the connection that the message came by.
func (r *Received) Conn() *Conn { return r.conn }

// Footer returns the message's checksums, without reading its bytes again.
func (r *Received) Footer() Footer { return Footer(r.in.Footer()) }

// Context ends when the connection does. For a call on an xio wire it also ends when the
// caller gives up, or the message is released.
func (r *Received) Context() context.Context {
	if r.call != nil {
		return r.call.Context()
	}
	return r.conn.ctx
}

// Reply sends msg with r's tid, and never waits. On xio wires the first reply to a call
// passes the caller's throttle and both ends' queues, so it can overtake other messages.
// An answer that must keep its place can be sent with Conn.Send and r's tid instead.
func (r *Received) Reply(msg Message) (err error) {
	c := r.conn
	msg.Tid = r.Tid
	if r.call == nil || r.answered.Swap(true) {
		return c.start(context.Background(), &msg, Op{NoWait: true}, laneReply)
	}
	if err = msg.check(); err == nil && msg.Encode != nil {
		msg, err = msg.encoded(c.Features())
	}
	if err == nil {
		var out wire.Message
		msg.lower(&out)
		err = r.call.Reply(out.Header, out.Payload)
	}
	if err != nil {
		_ = r.call.Fail(err) // the caller should not wait; if the session is gone, it does not
		return wire.NotSent(err)
	}
	if c.log.On() {
		c.traceMessage("msg replied", &msg)
	}
	return nil
}

// Fail ends a call with an *xio.RemoteError that holds cause's text. msgr2 has no such
// thing, so a protocol for both wires puts its errors in replies.
func (r *Received) Fail(cause error) error {
	if r.call == nil || r.answered.Swap(true) {
		return wire.NotSent(errors.New("only an unanswered call on an xio wire can be failed"))
	}
	return r.call.Fail(cause)
}

// Retain keeps the message until a matching Release. Inside Dispatcher.Fast or Op.OnReply
// it may move the bytes: read Front, Middle and Data again afterwards.
func (r *Received) Retain() {
	switch {
	case r.in == nil:
		panic("messenger: Retain of a released message")
	case r.kept:
		r.refs.Add(1)
	default:
		r.kept, r.delaysClose = true, r.delaysClose && r.conn.hold()
		r.refs.Store(2)
		r.in.Retain()
		r.locate()
	}
}

// Release undoes a Retain, or frees the reply that Conn.Call returned. It panics if there
// was no reference to release, and does nothing to a nil Received.
func (r *Received) Release() {
	if r == nil {
		return
	}
	switch refs := r.refs.Add(-1); {
	case refs < 0:
		panic("messenger: message released twice")
	case refs == 0:
		r.free()
	}
}

// delivered drops the reference of the goroutine that delivered r.
func (r *Received) delivered() {
	if r.kept {
		r.Release()
	} else {
		r.free()
	}
}

// drop keeps the caller of a message that no handler will see from waiting for it.
func (r *Received) drop(cause error) {
	if r.call != nil && !r.answered.Swap(true) {
		_ = r.call.Fail(cause) // fails only if the session is gone, which tells the caller too
	}
}

func (r *Received) free() {
	if r.call != nil && !r.answered.Load() {
		r.call.Defer()
	}
	if r.kept {
		r.in.Release()
		if r.delaysClose {
			r.conn.letGo()
		}
	}
	*r = Received{}
	receivedPool.Put(r)
}
