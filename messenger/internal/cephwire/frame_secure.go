package cephwire

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/messenger/internal/wire"
)

const (
	gcmKeySize   = 16
	gcmNonceSize = 12
	gcmTagSize   = 16
	epilogueSize = aes.BlockSize
	inlineSize   = 48 // Of the first segment, sealed together with the preamble in revision 1.
	sealedHead   = preambleSize + inlineSize + gcmTagSize
)

func padded(n int) int { return (n + aes.BlockSize - 1) &^ (aes.BlockSize - 1) }

// newSecureCodecs splits a connection secret between the two directions.
func newSecureCodecs(secret []byte, rev1 bool) (fromServer, fromClient codec, err error) {
	if len(secret) < gcmKeySize+2*gcmNonceSize {
		return nil, nil, protocolError("a connection secret of %d bytes is too short for secure mode", len(secret))
	}
	block, err := aes.NewCipher(secret[:gcmKeySize])
	if err != nil {
		return nil, nil, err
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		return nil, nil, err
	}
	direction := func(nonce []byte) codec {
		g := gcm{aead: aead, nonce: [gcmNonceSize]byte(nonce), first: [gcmNonceSize]byte(nonce), rev1: rev1}
		if rev1 {
			return &secureRev1{g}
		}
		return &secureRev0{gcm: g, block: block}
	}
	return direction(secret[gcmKeySize:]), direction(secret[gcmKeySize+gcmNonceSize:]), nil
}

// gcm seals or opens in place, with a nonce that counts the operations.
type gcm struct {
	aead         cipher.AEAD
	nonce, first [gcmNonceSize]byte
	rev1         bool
	exhausted    bool // Revision 0 counts in 32 bits, which a busy link can use up.
}

var errNoncesExhausted = errors.New("the link has used up its nonces")

func (g *gcm) advance() {
	if g.rev1 {
		le.PutUint64(g.nonce[4:], le.Uint64(g.nonce[4:])+1)
	} else {
		le.PutUint32(g.nonce[:], le.Uint32(g.nonce[:])+1)
	}
	g.exhausted = g.exhausted || g.nonce == g.first
}

// seal encrypts the batch's frames from start on. If it cannot, it takes them out.
func (g *gcm) seal(b *core.Batch, start int) error {
	if g.exhausted {
		b.Frames = b.Frames[:start]
		return errNoncesExhausted
	}
	b.Frames = slices.Grow(b.Frames, gcmTagSize)
	b.Frames = g.aead.Seal(b.Frames[:start], g.nonce[:], b.Frames[start:], nil)
	g.advance()
	return nil
}

func (g *gcm) open(sealed []byte) error {
	if g.exhausted {
		return errNoncesExhausted
	}
	if _, err := g.aead.Open(sealed[:0], g.nonce[:], sealed, nil); err != nil {
		return fmt.Errorf("%w: a frame does not decrypt", wire.ErrChecksum)
	}
	g.advance()
	return nil
}

// placePadded lays out f's segments from first on, each padded, and then an epilogue and a tag.
func placePadded(f *frame, first, at int) {
	for i := first; i < maxSegments; i++ {
		f.offset[i] = at
		at += padded(f.length[i])
	}
	f.size = at + epilogueSize + gcmTagSize
}

// appendPadded appends what placePadded lays out, but for the tag.
func appendPadded(buf []byte, pre *preamble, p parts, first int, status byte) []byte {
	buf = slices.Grow(buf, pre.payload()+(maxSegments+2)*aes.BlockSize)
	for i := first; i < pre.count; i++ {
		for _, part := range p.segment(i) {
			buf = append(buf, part.Bytes...)
		}
		buf = append(buf, make([]byte, padded(pre.length[i])-pre.length[i])...)
	}
	return append(append(buf, status), make([]byte, epilogueSize-1)...)
}

// secureRev1 seals up to three blocks: the preamble with the start of the first
// segment, the rest of that segment, and the other segments with the epilogue.
type secureRev1 struct{ gcm }

func (*secureRev1) headSize([]byte) int { return sealedHead }

func (c *secureRev1) openHead(f *frame, head []byte) error {
	if err := c.open(head); err != nil {
		return err
	}
	if err := f.parse(head); err != nil {
		return err
	}
	f.offset[0], f.size = preambleSize, sealedHead
	if rest := f.length[0] - inlineSize; rest > 0 {
		f.offset[0] += gcmTagSize // openBody moves the inline bytes up against the rest.
		f.size += padded(rest) + gcmTagSize
	}
	if f.count > 1 {
		placePadded(f, 1, f.size)
	}
	return nil
}

func (c *secureRev1) openBody(f *frame, raw []byte) error {
	f.cut(raw)
	f.checked, f.aborted = false, false
	if rest := f.length[0] - inlineSize; rest > 0 {
		if err := c.open(raw[sealedHead:][:padded(rest)+gcmTagSize]); err != nil {
			return err
		}
		copy(f.segment[0], raw[preambleSize:][:inlineSize])
	}
	if f.count == 1 {
		return nil
	}
	if err := c.open(raw[f.offset[1]:]); err != nil {
		return err
	}
	return f.readLateStatus(raw[f.size-gcmTagSize-epilogueSize], true)
}

func (c *secureRev1) appendFrame(b *core.Batch, t tag, p parts) error {
	var pre preamble
	pre.describe(t, p)
	start := len(b.Frames)
	inline := min(pre.length[0], inlineSize)
	b.Frames = append(pre.append(b.Frames), p[0].Bytes[:inline]...)
	b.Frames = append(b.Frames, make([]byte, inlineSize-inline)...)
	err := c.seal(b, start)
	if rest := p[0].Bytes[inline:]; len(rest) > 0 {
		start = len(b.Frames)
		b.Frames = append(append(b.Frames, rest...), make([]byte, padded(len(rest))-len(rest))...)
		err = c.seal(b, start)
	}
	if pre.count > 1 {
		start = len(b.Frames)
		b.Frames = appendPadded(b.Frames, &pre, p, 1, lateComplete)
		err = c.seal(b, start)
	}
	return err
}

// secureRev0 seals a whole frame at once.
type secureRev0 struct {
	gcm
	block   cipher.Block
	scratch [preambleSize]byte
}

func (*secureRev0) headSize([]byte) int { return preambleSize }

// openHead needs the lengths before the tag can be checked. GCM encrypts in
// counter mode, so it decrypts a copy of the first two blocks by hand.
func (c *secureRev0) openHead(f *frame, head []byte) error {
	for i := range 2 {
		stream := c.scratch[i*aes.BlockSize:][:aes.BlockSize]
		clear(stream)
		copy(stream, c.nonce[:])
		stream[aes.BlockSize-1] = byte(2 + i)
		c.block.Encrypt(stream, stream)
	}
	subtle.XORBytes(c.scratch[:], c.scratch[:], head)
	if err := f.parse(c.scratch[:]); err != nil {
		return err
	}
	placePadded(f, 0, preambleSize)
	return nil
}

func (c *secureRev0) openBody(f *frame, raw []byte) error {
	if err := c.open(raw); err != nil {
		return err
	}
	f.cut(raw)
	f.checked = false
	return f.readLateStatus(raw[f.size-gcmTagSize-epilogueSize], false)
}

func (c *secureRev0) appendFrame(b *core.Batch, t tag, p parts) error {
	var pre preamble
	pre.describe(t, p)
	start := len(b.Frames)
	b.Frames = appendPadded(pre.append(b.Frames), &pre, p, 0, 0)
	return c.seal(b, start)
}
