package cephwire

import (
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/crc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// The first byte of each item of a msgr1 stream.
const (
	itemClose        = 6
	itemMessage      = 7
	itemAck          = 8
	itemNudge        = 9 // The old keepalive, which gets no answer.
	itemKeepalive    = 14
	itemKeepaliveAck = 15
)

const (
	v1HeaderSize = 53
	v1HeadSize   = 1 + v1HeaderSize
	v1CRCsSize   = 12
	// Both protocols' headers start with seq, tid, type, priority and version.
	sharedHeaderSize = 22
	flagSigned       = 4
)

var (
	errClosedForGood = fmt.Errorf("%w: the peer has ended the session", wire.ErrReset)
	errForged        = fmt.Errorf("%w: a message's signature is wrong", wire.ErrChecksum)
)

// v1Codec presents msgr1's items as msgr2's frames, so that one link serves both.
//
//	message: tag, header, front, middle, data, three CRCs, signature, flags
//	others:  tag, and eight bytes or none
type v1Codec struct {
	source       entity.Name
	hasSignature bool                         // The footer has room for one.
	sign         func(block *[32]byte) uint64 // Nil if messages are not signed.
	skipDataCRC  bool

	acked  uint64           // The last ack sent.
	header [headerSize]byte // Of the last message received, in msgr2's form.
	block  [32]byte
	seeds  [maxSegments]seed
}

// v1CRC is CRC-32C without the inversions.
func v1CRC(sum uint32, p []byte) uint32 { return ^crc.Update(^sum, p) }

// A seed is what a standard CRC-32C of so many bytes differs by from v1CRC. Lengths repeat, so the last is kept.
type seed struct {
	length int
	value  uint32
}

func (s *seed) standard(sum uint32, length int) uint32 {
	if s.length != length {
		*s = seed{length, wire.JoinCRC(^uint32(0), ^uint32(0), length)}
	}
	return sum ^ s.value
}

func (*v1Codec) headSize(start []byte) int {
	if len(start) > 0 && start[0] == itemMessage {
		return v1HeadSize
	}
	return 1
}

func (c *v1Codec) openHead(f *frame, head []byte) error {
	f.preamble, f.offset, f.size = preamble{count: 1, length: [maxSegments]int{8}}, [maxSegments]int{1}, 9
	switch head[0] {
	case itemMessage:
		return c.openHeader(f, head[1:])
	case itemAck:
		f.tag = tagAck
	case itemKeepalive:
		f.tag = tagKeepalive
	case itemKeepaliveAck:
		f.tag = tagKeepaliveAck
	case itemNudge:
		f.tag, f.size = tagKeepalive, 1
	case itemClose:
		return errClosedForGood
	default:
		return protocolError("unknown msgr1 tag %d", head[0])
	}
	return nil
}

func (c *v1Codec) openHeader(f *frame, h []byte) error {
	if sent := le.Uint32(h[49:]); sent != v1CRC(0, h[:49]) {
		if sent == 0 {
			return fmt.Errorf("%w: a message's header has no CRC; the peer must set ms_crc_header", wire.ErrChecksum)
		}
		return fmt.Errorf("%w in a message's header", wire.ErrChecksum)
	}
	f.tag, f.count, f.length[segHeader], f.size = tagMessage, maxSegments, headerSize, v1HeadSize
	for i := segFront; i < maxSegments; i++ {
		f.offset[i], f.length[i] = f.size, int(le.Uint32(h[18+4*i:]))
		f.size += f.length[i]
	}
	if f.size += v1CRCsSize + 1; c.hasSignature {
		f.size += 8
	}
	return nil
}

func (c *v1Codec) openBody(f *frame, raw []byte) error {
	if f.aborted, f.checked = raw[0] == itemNudge, true; f.tag != tagMessage {
		f.segment = [maxSegments][]byte{raw[1:f.size]}
		return nil
	}
	f.cut(raw)
	h, footer, flags := raw[1:v1HeadSize], raw[f.offset[segData]+f.length[segData]:], raw[f.size-1]
	if flags&wire.FlagComplete == 0 {
		return protocolError("the peer has withdrawn a message")
	}
	if c.sign != nil && le.Uint64(footer[v1CRCsSize:]) != c.signature(h, footer) {
		return errForged
	}
	for i := segFront; i < maxSegments; i++ {
		sent := le.Uint32(footer[4*(i-segFront):])
		// The signature covers the CRC and not the flag, so the flag alone must not turn the check off.
		if i == segData && (c.skipDataCRC || flags&wire.FlagNoCRC != 0 && sent == 0) {
			f.checked = f.length[i] == 0
		} else if v1CRC(0, f.segment[i]) != sent {
			return checksumError(f.tag, i, sent)
		} else if f.length[i] > 0 {
			f.crc[i] = c.seeds[i].standard(sent, f.length[i])
		}
	}
	copy(c.header[:sharedHeaderSize], h)
	copy(c.header[26:28], h[34:]) // data offset
	copy(c.header[37:39], h[45:]) // compat version
	f.segment[segHeader] = c.header[:]
	return nil
}

// signature covers the header's CRC, each part's CRC and length, and half of the seq.
func (c *v1Codec) signature(header, crcs []byte) uint64 {
	copy(c.block[:4], header[49:])
	for i := range 3 {
		copy(c.block[4+8*i:][:4], crcs[4*i:])
		copy(c.block[8+8*i:][:4], header[22+4*i:])
	}
	copy(c.block[28:], header)
	return c.sign(&c.block)
}

func (c *v1Codec) appendFrame(b *core.Batch, t tag, p parts) error {
	switch t {
	case tagMessage:
		c.appendMessage(b, p)
	case tagAck:
		c.appendAck(b, le.Uint64(p[0].Bytes))
	case tagKeepalive:
		b.Frames = append(append(b.Frames, itemKeepalive), p[0].Bytes...)
	case tagKeepaliveAck:
		b.Frames = append(append(b.Frames, itemKeepaliveAck), p[0].Bytes...)
	default:
		return fmt.Errorf("msgr1 has no %v", t)
	}
	return nil
}

func (c *v1Codec) appendAck(b *core.Batch, seq uint64) {
	b.Frames, c.acked = le.AppendUint64(append(b.Frames, itemAck), seq), seq
}

func (c *v1Codec) appendMessage(b *core.Batch, p parts) {
	var pre preamble
	pre.describe(tagMessage, p)
	given := p[segHeader].Bytes
	if ack := le.Uint64(given[28:]); ack > c.acked { // The header has no room for it.
		c.appendAck(b, ack)
	}
	start := len(b.Frames) + 1
	out := append(append(b.Frames, itemMessage), given[:sharedHeaderSize]...)
	for _, n := range pre.length[segFront:] {
		out = le.AppendUint32(out, uint32(n))
	}
	out = le.AppendUint64(append(out, given[26], given[27], byte(c.source.Type)), uint64(c.source.Num))
	out = append(out, given[37], given[38], 0, 0)
	b.Frames = le.AppendUint32(out, v1CRC(0, out[start:]))

	var sums [maxSegments]uint32
	for i := segFront; i < pre.count; i++ {
		for _, part := range p.segment(i) {
			if len(part.Bytes) > 0 {
				sums[i] = v1CRC(sums[i], part.Bytes)
				appendPart(b, part)
			}
		}
	}
	for _, sum := range sums[segFront:] {
		b.Frames = le.AppendUint32(b.Frames, sum)
	}
	switch {
	case c.sign != nil:
		signature := c.signature(b.Frames[start:], b.Frames[len(b.Frames)-v1CRCsSize:])
		b.Frames = append(le.AppendUint64(b.Frames, signature), wire.FlagComplete|flagSigned)
	case c.hasSignature:
		b.Frames = append(le.AppendUint64(b.Frames, 0), wire.FlagComplete)
	default:
		b.Frames = append(b.Frames, wire.FlagComplete)
	}
}
