// Package wire is the xio wire format. docs/wire.md specifies it.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/goxio/goxio/internal/crc"
)

// Magic opens the stream in each direction.
const Magic = "xio\n"

// Version is the newest wire version spoken, and OldestVersion the oldest.
const (
	Version       = 1
	OldestVersion = 1
)

// Limits of the format.
const (
	PrefixSize  = 20
	MaxHead     = 16 << 10 // a frame's head, with its prefix
	MaxBody     = 16 << 10 // the body of any frame but a chunk
	MaxHeader   = 4 << 10  // a message's own header
	MaxSegments = 256
	MaxData     = 8 << 10 // private data, and one authentication message
)

// Errors that a peer's bytes can cause.
var (
	ErrChecksum = errors.New("bad checksum")
	ErrProtocol = errors.New("protocol violation")
)

// Violation returns an error that matches ErrProtocol.
func Violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

// A Type says what a frame is.
type Type uint8

// The frame types. Their numbers are part of the format.
const (
	TypeSend    Type = iota + 1 // a one-way message
	TypeReceipt                 // a one-way message that is answered when handled
	TypeCall
	TypeReply
	TypeChunk
	TypeAck
	TypeGrant
	TypeCancel
	TypeWant
	TypeYield
	TypeProbe
	TypeRemote
	TypeAuth
	TypeSetup
	TypeAccept
	TypeHello
	TypeWelcome
	TypeFin
	TypeFinAck
	TypeDetach
	TypeLinkSetup
	TypeLinkClose
	TypeBeat
	TypeStream // with FeatureStreams
	TypeStripe // with FeatureStripes
	TypeJoin   // likewise
)

var typeNames = [...]string{
	"", "send", "receipt", "call", "reply", "chunk", "ack", "grant", "cancel", "want", "yield", "probe", "remote",
	"auth", "setup", "accept", "hello", "welcome", "fin", "fin-ack", "detach", "link-setup", "link-close", "beat", "stream",
	"stripe", "join",
}

func (t Type) String() string {
	if t == 0 || int(t) >= len(typeNames) {
		return fmt.Sprintf("type %d", uint8(t))
	}
	return typeNames[t]
}

// IsMessage reports whether frames of type t are numbered messages.
func (t Type) IsMessage() bool { return t >= TypeSend && t <= TypeReply }

// OpensChannel reports whether a frame of type t can be the first on its channel.
func (t Type) OpensChannel() bool {
	return t == TypeAuth || t == TypeSetup || t == TypeHello || t == TypeJoin
}

// Flags qualify a frame.
type Flags uint8

// The flags, with the frames that use them.
const (
	FlagReplies   Flags = 1 << iota // chunk, grant, want, yield: about the lane of replies; beat: an echo
	FlagAnnounced                   // message: the data follows in chunks, once granted; beat: echo it
	FlagLent                        // message: the last segment lies in shared memory
	FlagVoid                        // message: a tombstone
	FlagFailed                      // reply: the header is an error's text; cancel: the deadline passed
	FlagPlaced                      // grant, chunk: the data travels beside the stream
	FlagOpen                        // the first frame of a channel
	FlagRemote                      // chunk: of remote memory; see Verb
)

// With FeatureEager, some flags have a further meaning.
const (
	FlagEager    = FlagPlaced    // announced message: its chunks follow at once
	FlagUnasked  = FlagAnnounced // chunk: it follows no grant
	FlagPrompt   = FlagAnnounced // grant: the message was admitted as it arrived
	FlagDeclined = FlagVoid      // grant: none yet; the unasked chunks were dropped
)

// A Frame is a head, which starts with the prefix, and a body. The prefix is:
//
//	crc u32, head size u16, ^head size u16, type u8, flags u8, segments u16, channel u32, body size u32
//
// The accessors need a head that Measure has accepted.
type Frame []byte

var le = binary.LittleEndian

// Checksum continues a CRC-32C over p.
func Checksum(sum uint32, p []byte) uint32 { return crc.Update(sum, p) }

// Type returns the frame's type.
func (f Frame) Type() Type { return Type(f[8]) }

// Has reports whether any of flags is set.
func (f Frame) Has(flags Flags) bool { return Flags(f[9])&flags != 0 }

// Channel returns the connection that the frame belongs to; 0 is the link itself.
func (f Frame) Channel() uint32 { return le.Uint32(f[12:16]) }

// HeadSize returns the size of the head.
func (f Frame) HeadSize() int { return int(le.Uint16(f[4:6])) }

// BodySize returns the size of the body.
func (f Frame) BodySize() int { return int(le.Uint32(f[16:20])) }

// Size returns the size of head and body.
func (f Frame) Size() int { return f.HeadSize() + f.BodySize() }

// Payload returns the head without its prefix.
func (f Frame) Payload() []byte { return f[PrefixSize:f.HeadSize()] }

// Word returns the ith number of a frame that holds only numbers.
func (f Frame) Word(i int) uint64 { return le.Uint64(f[PrefixSize+8*i:]) }

// wordCounts has the least number of words in each such frame. Later versions may add more.
var wordCounts = [256]uint8{TypeChunk: 4, TypeAck: 5, TypeGrant: 3, TypeCancel: 1, TypeYield: 1, TypeProbe: 1, TypeRemote: 6, TypeStream: streamWords, TypeStripe: stripeWords}

// Measure checks the frame at the start of p and returns its size; for a chunk, whose
// body is streamed, that of the head. If p is too short, size is the length needed to
// go on, and exceeds len(p).
func Measure(p []byte, checksums bool) (size int, err error) {
	if len(p) < PrefixSize {
		return PrefixSize, nil
	}
	f := Frame(p)
	head := f.HeadSize()
	// The size is checked apart from the CRC: a damaged one would have us wait for bytes that never come.
	if le.Uint16(p[6:]) != ^uint16(head) {
		return 0, fmt.Errorf("%w in a frame's size", ErrChecksum)
	}
	if head > MaxHead || head < PrefixSize {
		return 0, Violation("frame head of %d bytes", head)
	}
	if len(p) < head {
		return head, nil
	}
	if checksums && Checksum(0, p[4:head]) != le.Uint32(p) {
		return 0, fmt.Errorf("%w in a frame's head", ErrChecksum)
	}
	switch t, body := f.Type(), f.BodySize(); {
	case t.IsMessage():
		if body > MaxBody {
			return 0, Violation("%s frame with a body of %d bytes", t, body)
		}
		if len(p) < head+body {
			return head + body, nil
		}
		return head + body, f.checkMessage(checksums)
	case head < PrefixSize+8*int(wordCounts[t]):
		return 0, Violation("%s frame of only %d bytes", t, head)
	case body != 0 && t != TypeChunk:
		return 0, Violation("%s frame with a body", t)
	}
	return head, nil
}

// A Prefix is what a writer chooses of a frame's prefix.
type Prefix struct {
	Type     Type
	Flags    Flags
	Segments uint16
	Channel  uint32
}

// Seal fills in the prefix of head, which is otherwise complete.
func (p Prefix) Seal(head []byte, bodySize int, checksums bool) {
	_ = head[PrefixSize-1]
	le.PutUint64(head[4:], p.word(len(head)))
	le.PutUint64(head[12:], uint64(p.Channel)|uint64(bodySize)<<32)
	var sum uint32
	if checksums {
		sum = Checksum(0, head[4:])
	}
	le.PutUint32(head, sum)
}

// word returns bytes 4 to 11 of the prefix.
func (p Prefix) word(headSize int) uint64 {
	size := uint64(headSize)
	return size | (size^0xffff)<<16 | uint64(p.Type)<<32 | uint64(p.Flags)<<40 | uint64(p.Segments)<<48
}

// Append appends a frame that holds payload and has no body.
func (p Prefix) Append(b, payload []byte, checksums bool) []byte {
	start := len(b)
	b = append(append(b, make([]byte, PrefixSize)...), payload...)
	p.Seal(b[start:], 0, checksums)
	return b
}

// AppendWords appends the head of a frame that holds only numbers.
func (p Prefix) AppendWords(b []byte, bodySize int, checksums bool, words ...uint64) []byte {
	start := len(b)
	b = append(b, make([]byte, PrefixSize)...)
	for _, w := range words {
		b = le.AppendUint64(b, w)
	}
	p.Seal(b[start:], bodySize, checksums)
	return b
}
