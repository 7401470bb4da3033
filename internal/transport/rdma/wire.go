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

// Private data starts with magic and version. An offer goes on with a byte of link credits,
// the packet size (u32), a byte of features, a byte for the side and a token. A refusal goes
// on with a byte of length, that much text, and perhaps a one and a traffic class. What a
// peer leaves out counts as zeros.
const (
	magic   = "xior"
	version = 1

	prefixSize    = len(magic) + 1
	minOfferSize  = prefixSize + 1 + 4
	offerSize     = minOfferSize + 1 + 1 + len(token{})
	minPacketSize = 256
)

// The features.
const (
	featureSides    = 1 << iota // side connections, with their packets and targets
	featureReads                // the sender can READ, even on iWARP
	featureAnyClass             // the dialler has no traffic class, and would take the listener's
)

// A token is the listener's secret name for a link.
type token [16]byte

// An offer says what its sender is ready to receive.
type offer struct {
	credits    int
	packetSize int
	features   byte
	side       uint8 // 0 for a new link, or one more than the sideKind
	token      token
}

func (o offer) encode() []byte {
	p := binary.LittleEndian.AppendUint32(append([]byte(magic), version, byte(o.credits)), uint32(o.packetSize))
	return append(append(p, o.features, o.side), o.token[:]...)
}

func decodeOffer(p []byte) (offer, error) {
	if len(p) < minOfferSize || !bytes.HasPrefix(p, []byte(magic)) {
		return offer{}, errors.New("the peer does not speak goxio's RDMA protocol")
	}
	if got := p[len(magic)]; got != version {
		return offer{}, fmt.Errorf("RDMA protocol version %d was offered, but only version %d is supported", got, version)
	}
	var rest [offerSize - minOfferSize]byte
	copy(rest[:], p[minOfferSize:])
	o := offer{int(p[prefixSize]), int(min(binary.LittleEndian.Uint32(p[prefixSize+1:]), packetSize)), rest[0], rest[1], token(rest[2:])}
	if o.credits == 0 || o.packetSize < minPacketSize {
		return offer{}, fmt.Errorf("an offer of %d credits for packets of %d bytes is too small", o.credits, o.packetSize)
	}
	if o.side > uint8(sideKinds) {
		return offer{}, fmt.Errorf("side connection %d is unknown", o.side)
	}
	return o, nil
}

// A classWanted is the refusal that has a dialler try again with that traffic class.
type classWanted uint8

func (c classWanted) Error() string { return fmt.Sprintf("it wants traffic class %d", uint8(c)) }

func encodeRefusal(cause error) []byte {
	text := cause.Error()
	text = text[:min(len(text), verbs.MaxRejectData-prefixSize-1)]
	p := append(append([]byte(magic), version, byte(len(text))), text...)
	if class, ok := errors.AsType[classWanted](cause); ok {
		p = append(p, 1, byte(class))
	}
	return p
}

// decodeRefusal returns nil if p is none. It takes every version, so that a peer can say that ours is wrong.
func decodeRefusal(p []byte) (cause error) {
	if len(p) <= prefixSize || !bytes.HasPrefix(p, []byte(magic)) || int(p[prefixSize]) > len(p)-prefixSize-1 {
		return nil
	}
	end := prefixSize + 1 + int(p[prefixSize])
	if len(p) >= end+2 && p[end] == 1 {
		return classWanted(p[end+1])
	}
	return errors.New(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, string(p[prefixSize+1:end])))
}

// A packet is a header and bytes of the stream. The header is a byte of link credits, a byte
// of flags, a byte with a bit for each side connection that its sender wants, and a byte of
// released pieces. A control packet has only the header, and so has a ready packet, which
// alone releases pieces.
const (
	headerSize = 4
	packetSize = slotSize - headerSize // the rest of a handle's own slot is for those two
)

const (
	flagControlSeen  = 1 << iota // the last control packet has arrived, and another may be sent
	flagStarved                  // the sender has had to wait for link credits
	flagAnnouncement             // one comes before the bytes of the stream
)

type header struct{ credits, flags, wanted, released byte }

func (h header) encode(p []byte) { p[0], p[1], p[2], p[3] = h.credits, h.flags, h.wanted, h.released }

// decodeHeader checks all of a packet's form. withSides says that featureSides is agreed.
func decodeHeader(p []byte, withSides bool) (header, error) {
	if len(p) < headerSize {
		return header{}, fmt.Errorf("a packet of %d bytes has no header", len(p))
	}
	h := header{p[0], p[1], p[2], p[3]}
	switch announces := h.flags&flagAnnouncement != 0; {
	case h.flags >= flagAnnouncement<<1 || h.wanted >= 1<<sideKinds || !withSides && (announces || h.wanted|h.released != 0):
		return header{}, fmt.Errorf("a packet has the unknown flags %#x", p[1:headerSize])
	case announces && len(p) < headerSize+announcementSize:
		return header{}, fmt.Errorf("a packet of %d bytes has no room for its announcement", len(p))
	case h.released != 0 && (len(p) > headerSize || h != header{released: h.released}):
		return header{}, errors.New("a ready packet carries something else")
	}
	return h, nil
}

// An announcement says where the next piece on the payload connection belongs.
type announcement struct {
	key, length uint32
	offset      uint64
}

const announcementSize = 16

func (a announcement) append(p []byte) []byte {
	le := binary.LittleEndian
	return le.AppendUint64(le.AppendUint32(le.AppendUint32(p, a.key), a.length), a.offset)
}

func decodeAnnouncement(p []byte) announcement {
	le := binary.LittleEndian
	return announcement{le.Uint32(p), le.Uint32(p[4:]), le.Uint64(p[8:])}
}
