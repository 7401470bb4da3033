package wire

// Most messages are simple: they have no flag and one segment, which is in the body. This
// file is their short cut, at half the instructions. It changes no byte and no verdict.

// simpleHead is the size of a simple message's head, without its header.
const simpleHead = tableOffset + 8

// fixedPart has a constant length, which spares the accessors their bounds checks.
func (f Frame) fixedPart() Frame { return f[:simpleHead:simpleHead] }

// simpleType returns the type of a frame that has no flag and one segment. For any other it is no Type.
func (f Frame) simpleType() uint32 { return le.Uint32(f[8:12]) ^ 1<<16 }

// MeasureSimple returns the size of the simple messages on one channel with which p starts.
// It takes only whole frames that Measure accepts.
func MeasureSimple(p []byte, channel uint32, checksums bool) (size int) {
	rest := Frame(p)
	for len(rest) >= simpleHead {
		f := rest.fixedPart()
		head, body := f.HeadSize(), f.BodySize()
		if t := f.simpleType(); t < uint32(TypeSend) || t > uint32(TypeReply) || f.Channel() != channel ||
			le.Uint16(f[6:8]) != ^uint16(head) || head < simpleHead || head > simpleHead+MaxHeader ||
			body > MaxBody || body != int(le.Uint32(f[tableOffset:])) || head+body > len(rest) {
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
	for size < len(frames) {
		f := frames[size:]
		head, end := f.fixedPart().HeadSize(), f.fixedPart().Size()
		if Checksum(0, f[4:head]) != le.Uint32(f) || Checksum(0, f[head:end]) != f.SimpleSum() {
			break
		}
		size += end
	}
	return size
}

// IsSimple reports whether f starts with a simple message of type t.
func (f Frame) IsSimple(t Type) bool { return len(f) >= simpleHead && f.simpleType() == uint32(t) }

// Simple returns the parts of a simple message, and what follows it.
func (f Frame) Simple() (header, data []byte, rest Frame) {
	head, size := f.HeadSize(), f.Size()
	return f[simpleHead:head:head], f[head:size:size], f[size:]
}

// SimpleSum returns the checksum of its data.
func (f Frame) SimpleSum() uint32 { return le.Uint32(f[simpleHead-4 : simpleHead]) }

// IsSimple reports whether m's frame is.
func (m *Message) IsSimple() bool { return len(m.Data) == 1 && m.Flags == 0 }

// AppendSimple appends the frame of a simple message, without its checksums.
func AppendSimple(b []byte, m *Message, channel uint32) []byte {
	start := len(b)
	if cap(b)-start < simpleHead {
		return AppendMessage(b, m, channel, false)
	}
	b, size := b[:start+simpleHead], uint64(len(m.Data[0].Bytes))
	f := (*[simpleHead]byte)(b[start:])
	le.PutUint32(f[0:], 0)
	le.PutUint64(f[4:], Prefix{Type: m.Type, Segments: 1}.word(simpleHead+len(m.Header)))
	le.PutUint64(f[12:], uint64(channel)|size<<32)
	le.PutUint64(f[PrefixSize:], m.Seq)
	le.PutUint64(f[PrefixSize+8:], uint64(m.Slot)|uint64(m.Detail)<<32)
	le.PutUint64(f[tableOffset:], size)
	if len(m.Header) > 0 {
		b = append(b, m.Header...)
	}
	return append(b, m.Data[0].Bytes...)
}

// SumSimple gives the frames from AppendSimple their checksums.
func SumSimple(frames Frame) {
	for len(frames) > 0 {
		f := frames.fixedPart()
		head, size := f.HeadSize(), f.Size()
		le.PutUint64(f[tableOffset:], uint64(size-head)|uint64(Checksum(0, frames[head:size]))<<32)
		le.PutUint32(f, Checksum(0, frames[4:head]))
		frames = frames[size:]
	}
}
