package wire

import "slices"

// Most messages are simple: they have no flag and one segment, which is in the body. This
// file is their short cut, at half the instructions. It changes no byte and no verdict.

// simpleHead is the size of a simple message's head, without its header.
const simpleHead = tableOffset + 8

// IsSimple reports whether a message is simple.
func (f Frame) IsSimple() bool { return le.Uint32(f[8:12])>>8 == 1<<8 }

// Simple returns the parts of a simple message.
func (f Frame) Simple() (header, data []byte, sum uint32) {
	head, size := f.HeadSize(), f.Size()
	return f[simpleHead:head:head], f[head:size:size], le.Uint32(f[simpleHead-4 : simpleHead])
}

// MeasureSimple returns the size of the run of simple messages on one channel with which p
// starts. It takes only whole frames that Measure accepts.
func MeasureSimple(p []byte, channel uint32, checksums bool) (size int) {
	for f := Frame(p); len(f) >= simpleHead && f.Type().IsMessage() && f.IsSimple() && f.Channel() == channel; {
		head, body := f.HeadSize(), f.BodySize()
		entry := le.Uint64(f[tableOffset:simpleHead])
		if le.Uint16(f[6:8]) != ^uint16(head) || head < simpleHead || head > simpleHead+MaxHeader ||
			body > MaxBody || body != int(uint32(entry)) || head+body > len(f) {
			break
		}
		if checksums && (Checksum(0, f[4:head]) != le.Uint32(f) || Checksum(0, f[head:head+body]) != uint32(entry>>32)) {
			break
		}
		f, size = f[head+body:], size+head+body
	}
	return size
}

func appendSimple(b []byte, m *Message, channel uint32, checksums bool) []byte {
	data := m.Data[0].Bytes
	start, head, entry := len(b), simpleHead+len(m.Header), uint64(len(data))
	if checksums {
		entry |= uint64(Checksum(0, data)) << 32
	}
	b = slices.Grow(b, head+len(data))[:start+head+len(data)]
	f := b[start:]
	fixed := (*[simpleHead]byte)(f)
	le.PutUint32(fixed[0:], 0)
	le.PutUint64(fixed[4:], Prefix{Type: m.Type, Segments: 1}.word(head))
	le.PutUint64(fixed[12:], uint64(channel)|uint64(len(data))<<32)
	le.PutUint64(fixed[PrefixSize:], m.Seq)
	le.PutUint64(fixed[PrefixSize+8:], uint64(m.Slot)|uint64(m.Detail)<<32)
	le.PutUint64(fixed[tableOffset:], entry)
	if len(m.Header) > 0 {
		copy(f[simpleHead:], m.Header)
	}
	copy(f[head:], data)
	if checksums {
		le.PutUint32(fixed[0:], Checksum(0, f[4:head]))
	}
	return b
}
