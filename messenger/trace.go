package messenger

import (
	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
)

// traceMessage logs a header field by field, and never the payload.
func (c *Conn) traceMessage(event string, msg *Message, more ...zap.Field) {
	c.log.Trace(event, append([]zap.Field{
		trace.ID("session", c.sessionID.Load()),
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

func (c *Conn) traceReceived(r *Received) {
	footer := r.Footer()
	c.traceMessage("msg received", &r.Message,
		zap.Uint64("seq", r.Seq),
		zap.Uint32("front_crc", footer.FrontCRC),
		zap.Uint32("middle_crc", footer.MiddleCRC),
		zap.Uint32("data_crc", footer.DataCRC),
		zap.Uint8("flags", footer.Flags))
}
