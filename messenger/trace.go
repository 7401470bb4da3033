package messenger

import (
	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// traceMessage logs a header field by field, and never the payload.
func (c *Conn) traceMessage(event string, msg *Message, more ...zap.Field) {
	c.log.Trace(event, append([]zap.Field{
		trace.ID("session", c.standing.get().session),
		zap.Uint64("tid", msg.Tid),
		zap.Uint16("type", msg.Type),
		zap.Uint16("priority", msg.priority()),
		zap.Uint16("version", msg.Version),
		zap.Uint16("compat_version", msg.CompatVersion),
		zap.Int("front_len", len(msg.Front)),
		zap.Int("middle_len", len(msg.Middle)),
		zap.Int("data_len", msg.DataLen()),
		zap.Uint16("data_off", msg.DataOffset),
		zap.Stringer("features", c.Features()),
	}, more...)...)
}

func (e envelope) Queued(m *engine.Outgoing, open bool) {
	if e.c.log.On() {
		e.c.traceOutgoing("msg queued", m, zap.Bool("up", open))
	}
}

func (e envelope) Taken(m *engine.Outgoing) {
	if e.c.log.On() {
		e.c.traceOutgoing("msg sent", m)
	}
}

func (c *Conn) traceOutgoing(event string, m *engine.Outgoing, more ...zap.Field) {
	if wire.KindOf(m.Header) == wire.KindMessage {
		var msg Message
		msg.setHeader(m.Header)
		msg.setParts(m.Header, m.Data)
		c.traceMessage(event, &msg, more...)
	}
}

func (c *Conn) traceReceived(r *Received) {
	footer := r.Footer()
	c.traceMessage("msg received", &r.Message,
		zap.Uint64("seq", r.Seq),
		zap.Uint32("front_crc", footer.FrontCRC),
		zap.Uint32("middle_crc", footer.MiddleCRC),
		zap.Uint32("data_crc", footer.DataCRC),
		zap.Uint8("flags", footer.Flags))
}
