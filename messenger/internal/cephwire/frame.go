package cephwire

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/crc"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/internal/wire"
)

var le = binary.LittleEndian

// A tag says what a frame holds.
type tag uint8

const (
	tagHello tag = iota + 1
	tagAuthRequest
	tagAuthBadMethod
	tagAuthReplyMore
	tagAuthRequestMore
	tagAuthDone
	tagAuthSignature
	tagClientIdent
	tagServerIdent
	tagMissingFeatures
	tagReconnect
	tagReset
	tagRetry
	tagRetryGlobal
	tagReconnectOK
	tagWait
	tagMessage
	tagKeepalive
	tagKeepaliveAck
	tagAck
	tagCompressionRequest
	tagCompressionDone

	// tagCompressed marks, for appendFrame, a frame whose segments are packed.
	tagCompressed tag = 0x80
)

var tagNames = [...]string{
	"HELLO", "AUTH_REQUEST", "AUTH_BAD_METHOD", "AUTH_REPLY_MORE", "AUTH_REQUEST_MORE", "AUTH_DONE",
	"AUTH_SIGNATURE", "CLIENT_IDENT", "SERVER_IDENT", "IDENT_MISSING_FEATURES", "RECONNECT", "RESET",
	"RETRY", "RETRY_GLOBAL", "RECONNECT_OK", "WAIT", "MESSAGE", "KEEPALIVE2", "KEEPALIVE2_ACK", "ACK",
	"COMPRESSION_REQUEST", "COMPRESSION_DONE",
}

func (t tag) String() string {
	if t >= 1 && int(t) <= len(tagNames) {
		return tagNames[t-1]
	}
	return fmt.Sprintf("tag %d", uint8(t))
}

// The segments of a message frame. Every other frame has only the first.
const (
	segHeader = iota
	segFront
	segMiddle
	segData
	maxSegments
)

const (
	preambleSize   = 32
	pageSize       = 4096
	flagCompressed = 1

	// A frame's last status byte lets a sender withdraw what it has begun to send.
	lateComplete = 0x0e // revision 1
	lateAborted  = 0x01 // both revisions
)

func protocolError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", wire.ErrProtocol, fmt.Errorf(format, args...))
}

// A preamble opens every frame.
type preamble struct {
	tag        tag
	count      int // Trailing empty segments do not count.
	length     [maxSegments]int
	compressed bool
}

// A frame is a received frame. A codec fills it in two steps.
type frame struct {
	preamble
	size   int              // On the wire, from the start of the preamble.
	offset [maxSegments]int // Where each segment lies in those bytes.

	segment [maxSegments][]byte
	crc     [maxSegments]uint32 // Standard CRC-32C, the complement of what is sent.
	checked bool                // crc is set.
	aborted bool
}

// A codec is one of the frame formats, for one direction of one socket.
type codec interface {
	// headSize returns how many bytes openHead needs, given those that have arrived.
	headSize(start []byte) int
	// openHead sets f's preamble, size and offsets. It may decrypt head in place.
	openHead(f *frame, head []byte) error
	// openBody verifies a whole frame, which starts with the head as openHead
	// left it. It sets f's segments to parts of raw, decrypted in place.
	openBody(f *frame, raw []byte) error
	// appendFrame adds a frame to b.
	appendFrame(b *core.Batch, t tag, p parts) error
}

// From copyLimit on, referring to a buffer's bytes costs less than copying them into a batch.
const copyLimit = 16 << 10

func appendPart(b *core.Batch, part mempool.Segment) {
	if len(part.Bytes) < copyLimit || part.Buffer == nil {
		b.Frames = append(b.Frames, part.Bytes...)
	} else {
		b.Refer(part, false, transport.Target{})
	}
}

// parts are the segments of a frame to send. All from index segData on make up the data.
type parts []mempool.Segment

func (p parts) segment(i int) parts {
	if i == segData {
		return p[i:]
	}
	return p[i : i+1]
}

// describe fills in a zero preamble for a frame to send.
func (p *preamble) describe(t tag, of parts) {
	p.tag, p.count, p.compressed = t&^tagCompressed, 1, t&tagCompressed != 0
	for i := range of {
		if n := len(of[i].Bytes); n > 0 {
			segment := min(i, segData)
			p.length[segment] += n
			p.count = segment + 1
		}
	}
}

// payload returns the size of a message's front, middle and data.
func (p *preamble) payload() int {
	return p.length[segFront] + p.length[segMiddle] + p.length[segData]
}

// append writes whole words, which the checksum can then read without a stall. After the tag and the
// count, each segment has four bytes of length and two of alignment.
func (p *preamble) append(buf []byte) []byte {
	const plain = 8 // the alignment of all but the data
	var segment [maxSegments]uint64
	for i := range p.count {
		segment[i] = uint64(uint32(p.length[i])) | plain<<32
	}
	if p.count > segData {
		segment[segData] ^= (plain ^ pageSize) << 32
	}
	last := segment[3] >> 32
	if p.compressed {
		last |= flagCompressed << 16
	}
	buf = slices.Grow(buf, preambleSize)[:len(buf)+preambleSize]
	raw := (*[preambleSize]byte)(buf[len(buf)-preambleSize:])
	le.PutUint64(raw[0:], uint64(p.tag)|uint64(p.count)<<8|segment[0]<<16)
	le.PutUint64(raw[8:], segment[1]|segment[2]<<48)
	le.PutUint64(raw[16:], segment[2]>>16|segment[3]<<32)
	le.PutUint32(raw[24:], uint32(last))
	le.PutUint32(raw[28:], preambleCRC(raw[:]))
	return buf
}

func (p *preamble) parse(raw []byte) error {
	if le.Uint32(raw[28:]) != preambleCRC(raw) {
		return fmt.Errorf("%w in a frame's preamble", wire.ErrChecksum)
	}
	*p = preamble{tag: tag(raw[0]), count: int(raw[1]), compressed: raw[26]&flagCompressed != 0}
	if p.count < 1 || p.count > maxSegments {
		return protocolError("%v has %d segments", p.tag, p.count)
	}
	for i := range p.count {
		p.length[i] = int(le.Uint32(raw[2+6*i:]))
	}
	return nil
}

// preambleCRC is CRC-32C with seed 0 and no final inversion.
func preambleCRC(raw []byte) uint32 { return ^crc.Update(^uint32(0), raw[:28]) }

// cut points f's segments into raw.
func (f *frame) cut(raw []byte) {
	f.segment = [maxSegments][]byte{}
	for i := range f.count {
		if start, end := f.offset[i], f.offset[i]+f.length[i]; end > start {
			f.segment[i] = raw[start:end:end]
		}
	}
}

func (f *frame) readLateStatus(status byte, rev1 bool) error {
	if !rev1 {
		f.aborted = status&lateAborted != 0
		return nil
	}
	status &= 0x0f
	if f.aborted = status == lateAborted; !f.aborted && status != lateComplete {
		return fmt.Errorf("%w: %v ends with the status %#x", wire.ErrChecksum, f.tag, status)
	}
	return nil
}
