package wire

// Most messages are simple: they have no flag and at most one segment, which is in the body.
// This file is their short cut, at half the instructions. It changes no byte and no verdict.

// fixedPart has a constant length, which spares the accessors their bounds checks.
func (f Frame) fixedPart() Frame { return f[:tableOffset:tableOffset] }

// simpleType returns the type of a frame that has no flag and at most one segment. For any other it is no Type.
func (f Frame) simpleType() uint32 { return le.Uint32(f[8:12]) &^ (1 << 16) }

// IsSimple reports whether f starts with a simple message of type t.
func (f Frame) IsSimple(t Type) bool { return len(f) >= tableOffset && f.simpleType() == uint32(t) }

// Simple returns the parts of a simple message, and what follows it.
func (f Frame) Simple() (header, data []byte, rest Frame) {
	head, size := f.HeadSize(), f.Size()
	return f[tableOffset+8*f.Segments() : head : head], f[head:size:size], f[size:]
}

// SimpleSegment is Segment(0), or zeros if there is none.
func (f Frame) SimpleSegment() (size int, sum uint32) {
	if f.Segments() == 0 {
		return 0, 0
	}
	entry := le.Uint64(f[tableOffset : tableOffset+8])
	return int(uint32(entry)), uint32(entry >> 32)
}

// MeasureSimple returns the size of the simple messages on one channel with which p starts.
// It takes only whole frames that Measure accepts.
func MeasureSimple(p []byte, channel uint32, checksums bool) (size int) {
	rest := Frame(p)
	for len(rest) >= tableOffset {
		f := rest.fixedPart()
		if t := f.simpleType(); t < uint32(TypeSend) || t > uint32(TypeReply) || f.Channel() != channel {
			break
		}
		head, body := f.HeadSize(), f.BodySize()
		header := head - tableOffset - 8*f.Segments()
		if le.Uint16(f[6:8]) != ^uint16(head) || header < 0 || header > MaxHeader || body > MaxBody || head+body > len(rest) {
			break
		}
		if segment, _ := rest.SimpleSegment(); segment != body {
			break
		}
		rest = rest[head+body:]
	}
	if size = len(p) - len(rest); checksums {
		return measureIntact(p[:size])
	}
	return size
}

func measureIntact(frames Frame) (size int) {
	for size = sumShort(frames, false); size < len(frames); size += sumShort(frames[size:], false) {
		f := frames[size:]
		head, end := f.fixedPart().HeadSize(), f.fixedPart().Size()
		if _, sum := f.SimpleSegment(); Checksum(0, f[head:end]) != sum || Checksum(0, f[4:head]) != le.Uint32(f) {
			break
		}
		size += end
	}
	return size
}

// IsSimple reports whether m's frame is.
func (m *Message) IsSimple() bool { return len(m.Data) <= 1 && m.Flags == 0 }

// AppendSimple appends the frame of a simple message, without its checksums.
func AppendSimple(b []byte, m *Message, channel uint32) []byte {
	start, table := len(b), tableOffset+8*len(m.Data)
	if cap(b)-start < tableOffset+8 {
		return AppendMessage(b, m, channel, false)
	}
	var data []byte
	if len(m.Data) > 0 {
		data = m.Data[0].Bytes
	}
	f := (*[tableOffset + 8]byte)(b[start : start+tableOffset+8])
	le.PutUint32(f[0:], 0)
	le.PutUint64(f[4:], Prefix{Type: m.Type, Segments: uint16(len(m.Data))}.word(table+len(m.Header)))
	le.PutUint64(f[12:], uint64(channel)|uint64(len(data))<<32)
	le.PutUint64(f[PrefixSize:], m.Seq)
	le.PutUint64(f[PrefixSize+8:], uint64(m.Slot)|uint64(m.Detail)<<32)
	le.PutUint64(f[tableOffset:], uint64(len(data))) // past the end, if there is no segment
	if b = b[:start+table]; len(m.Header) > 0 {
		b = append(b, m.Header...)
	}
	return append(b, data...)
}

// SumSimple gives the frames from AppendSimple their checksums.
func SumSimple(frames Frame) {
	for frames = frames[sumShort(frames, true):]; len(frames) > 0; frames = frames[sumShort(frames, true):] {
		head, size := frames.fixedPart().HeadSize(), frames.fixedPart().Size()
		if size > head {
			le.PutUint64(frames[tableOffset:], uint64(size-head)|uint64(Checksum(0, frames[head:size]))<<32)
		}
		le.PutUint32(frames, Checksum(0, frames[4:head]))
		frames = frames[size:]
	}
}
