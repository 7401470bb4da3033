package rdma

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/goxio/goxio/internal/verbs"
)

// Private data starts with magic and version. An offer goes on with a byte of credits and
// the packet size (u32); a refusal with a byte of length and that much text.
const (
	magic   = "xior"
	version = 1

	prefixSize    = len(magic) + 1
	offerSize     = prefixSize + 1 + 4
	minPacketSize = 256
)

// An offer says what its sender is ready to receive.
type offer struct {
	credits    int
	packetSize int
}

func (o offer) encode() []byte {
	return binary.LittleEndian.AppendUint32(append([]byte(magic), version, byte(o.credits)), uint32(o.packetSize))
}

func decodeOffer(p []byte) (offer, error) {
	if len(p) < offerSize || !bytes.HasPrefix(p, []byte(magic)) {
		return offer{}, errors.New("the peer does not speak goxio's RDMA protocol")
	}
	if got := p[len(magic)]; got != version {
		return offer{}, fmt.Errorf("RDMA protocol version %d was offered, but only version %d is supported", got, version)
	}
	o := offer{int(p[prefixSize]), int(min(binary.LittleEndian.Uint32(p[prefixSize+1:]), packetSize))}
	if o.credits == 0 || o.packetSize < minPacketSize {
		return offer{}, fmt.Errorf("an offer of %d credits for packets of %d bytes is too small", o.credits, o.packetSize)
	}
	return o, nil
}

func encodeRefusal(cause error) []byte {
	text := cause.Error()
	text = text[:min(len(text), verbs.MaxRejectData-prefixSize-1)]
	return append(append([]byte(magic), version, byte(len(text))), text...)
}

// decodeRefusal takes every version, so that a peer can say that ours is wrong.
func decodeRefusal(p []byte) (text string, ok bool) {
	if len(p) <= prefixSize || !bytes.HasPrefix(p, []byte(magic)) || int(p[prefixSize]) > len(p)-prefixSize-1 {
		return "", false
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, string(p[prefixSize+1:][:p[prefixSize]])), true
}

// A packet is a header and bytes of the stream. A control packet has only the header:
// a byte of credits, a byte of flags and two zeros.
const (
	headerSize = 4
	packetSize = slotSize - headerSize // the rest of a handle's own slot is for its control packet
)

const (
	flagControlSeen = 1 << iota // the last control packet has arrived, and another may be sent
	flagStarved                 // the sender has had to wait for credits
)

type header struct{ credits, flags byte }

func (h header) encode(p []byte) { p[0], p[1], p[2], p[3] = h.credits, h.flags, 0, 0 }

func decodeHeader(p []byte) (header, error) {
	if len(p) < headerSize {
		return header{}, fmt.Errorf("a packet of %d bytes has no header", len(p))
	}
	if p[1]&^(flagControlSeen|flagStarved) != 0 || p[2] != 0 || p[3] != 0 {
		return header{}, fmt.Errorf("a packet has the unknown flags %#x", p[1:headerSize])
	}
	return header{p[0], p[1]}, nil
}
