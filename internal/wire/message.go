package wire

import (
	"fmt"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

// After the prefix, a message's head has:
//
//	seq u64, slot u32, detail u32, {size u32, crc u32} per segment, [loan id u32, offset u64], header
//
// Its body is the data of every segment that is neither announced nor lent.
const (
	tableOffset = PrefixSize + 16
	loanSize    = 12

	// SmallestMessage is the size of a message with no header and no data.
	SmallestMessage = tableOffset

	// messageOverhead is what a window is charged for the receiver's record of a message.
	messageOverhead = 384
)

// Seq returns a message's number in its lane.
func (f Frame) Seq() uint64 { return le.Uint64(f[PrefixSize : PrefixSize+8]) }

// Slot returns the caller's name for a call, which the reply repeats.
func (f Frame) Slot() uint32 { return le.Uint32(f[PrefixSize+8 : PrefixSize+12]) }

// Detail returns, of a request, the milliseconds until its deadline, or 0; of a reply,
// the low half of its request's number.
func (f Frame) Detail() uint32 { return le.Uint32(f[PrefixSize+12 : PrefixSize+16]) }

// Segments returns the number of a message's data segments.
func (f Frame) Segments() int { return int(le.Uint16(f[10:12])) }

// Segment returns the size and checksum of segment i. Announced data has its checksums in the chunks.
func (f Frame) Segment(i int) (size int, sum uint32) {
	entry := le.Uint64(f[tableOffset+8*i:])
	return int(uint32(entry)), uint32(entry >> 32)
}

// Loan returns where a lent message's last segment is.
func (f Frame) Loan() transport.Loan {
	p := f[tableOffset+8*f.Segments():]
	return transport.Loan{ID: le.Uint32(p), Offset: le.Uint64(p[4:])}
}

func (f Frame) headerOffset() int {
	if f.Has(FlagLent) {
		return tableOffset + 8*f.Segments() + loanSize
	}
	return tableOffset + 8*f.Segments()
}

// Header returns a message's own header.
func (f Frame) Header() []byte { return f[f.headerOffset():f.HeadSize():f.HeadSize()] }

// Cost returns what a message takes of its lane's window.
func (f Frame) Cost() int64 { return Cost(f.Size(), f.Segments()) }

// Cost is Frame.Cost for a frame of that size, with so many segments.
func Cost(size, segments int) int64 { return int64(messageOverhead + size + 32*segments) }

func (f Frame) checkMessage(checksums bool) error {
	head, count := f.HeadSize(), f.Segments()
	if header := head - f.headerOffset(); count > MaxSegments || header < 0 || header > MaxHeader {
		return Violation("message with %d segments and a head of %d bytes", count, head)
	}
	if f.Has(FlagMetadata) {
		if _, _, ok := SplitMetadata(f.Header()); !ok {
			return Violation("metadata that overruns its header")
		}
	}
	if f.Has(FlagAnnounced | FlagLent | FlagVoid) {
		if f.Has(FlagVoid) {
			return f.checkTombstone()
		}
		if count == 0 || f.Has(FlagAnnounced) && f.Has(FlagLent) {
			return Violation("large message with flags %#x and %d segments", f[9], count)
		}
		if count--; f.Has(FlagAnnounced) {
			count = 0
		}
	}
	body := f[head:f.Size()]
	for i := range count {
		size, sum := f.Segment(i)
		if size > len(body) {
			return Violation("segment %d overruns its message", i)
		}
		if checksums && Checksum(0, body[:size]) != sum {
			return fmt.Errorf("%w in segment %d of message %d", ErrChecksum, i, f.Seq())
		}
		body = body[size:]
	}
	if len(body) > 0 {
		return Violation("%d bytes after a message's last segment", len(body))
	}
	return nil
}

func (f Frame) checkTombstone() error {
	if f.Type() == TypeReply || f.Has(FlagAnnounced|FlagLent) || f.Segments() > 0 || f.Size() > tableOffset {
		return Violation("a tombstone of a %s, with flags %#x and %d bytes", f.Type(), f[9], f.Size())
	}
	return nil
}

// A Message is what AppendMessage encodes.
type Message struct {
	Type   Type
	Flags  Flags
	Slot   uint32
	Detail uint32
	Seq    uint64
	Header []byte
	Data   []mempool.Segment
	Loan   transport.Loan
}

// AppendMessage appends m's frame.
func AppendMessage(b []byte, m *Message, channel uint32, checksums bool) []byte {
	start := len(b)
	b = append(b, make([]byte, tableOffset)...)
	le.PutUint64(b[start+PrefixSize:], m.Seq)
	le.PutUint64(b[start+PrefixSize+8:], uint64(m.Slot)|uint64(m.Detail)<<32)
	inline := m.Data
	if m.Flags&FlagAnnounced != 0 {
		inline = nil
	} else if m.Flags&FlagLent != 0 {
		inline = inline[:len(inline)-1]
	}
	for i := range m.Data {
		entry := uint64(len(m.Data[i].Bytes))
		if checksums && i < len(inline) {
			entry |= uint64(Checksum(0, m.Data[i].Bytes)) << 32
		}
		b = le.AppendUint64(b, entry)
	}
	if m.Flags&FlagLent != 0 {
		b = le.AppendUint64(le.AppendUint32(b, m.Loan.ID), m.Loan.Offset)
	}
	if len(m.Header) > 0 {
		b = append(b, m.Header...)
	}
	headEnd := len(b)
	for i := range inline {
		b = append(b, inline[i].Bytes...)
	}
	Prefix{m.Type, m.Flags, uint16(len(m.Data)), channel}.Seal(b[start:headEnd], len(b)-headEnd, checksums)
	return b
}

// A Chunk is a piece of one segment of an announced message. Its words are seq,
// offset, size, and the segment's running checksum before (low half) and after it.
type Chunk struct {
	Seq, Offset, Size uint64
	Before, After     uint32
}

// Chunk decodes a chunk's head.
func (f Frame) Chunk() Chunk {
	sums := f.Word(3)
	return Chunk{f.Word(0), f.Word(1), f.Word(2), uint32(sums), uint32(sums >> 32)}
}

// Append appends the chunk's head. Unless it is placed, the data must follow.
func (c Chunk) Append(b []byte, flags Flags, channel uint32, checksums bool) []byte {
	body := int(c.Size)
	if flags&FlagPlaced != 0 {
		body = 0
	}
	prefix := Prefix{Type: TypeChunk, Flags: flags, Channel: channel}
	return prefix.AppendWords(b, body, checksums, c.Seq, c.Offset, c.Size, uint64(c.Before)|uint64(c.After)<<32)
}
