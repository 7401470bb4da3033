package cephwire

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/internal/squeeze"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// agreeOnCompression follows the signatures, if both banners offer it. Both ends must want it.
func (s *socket) agreeOnCompression(terms cephx.Terms) (err error) {
	if !s.mayCompress {
		return nil
	}
	var own []uint32
	for name := range strings.FieldsSeq(terms.Compression) {
		if m := squeeze.Named(name); m != 0 && (!s.secure || terms.CompressSecure) {
			own = append(own, uint32(m))
		}
	}
	var method uint32
	if s.dialled {
		method, err = s.askCompression(own)
	} else {
		method, err = s.grantCompression(own)
	}
	if s.method = squeeze.Method(method); method != 0 {
		s.tx = compressor{s.tx, s.method, terms.CompressFrom}
		s.log.Debug("msgr2 compression agreed", zap.Stringer("method", s.method))
	}
	return err
}

func (s *socket) askCompression(own []uint32) (method uint32, err error) {
	if err := s.send(tagCompressionRequest, func(e *denc.Encoder) {
		e.Bool(len(own) > 0)
		denc.EncodeList(e, own, (*denc.Encoder).U32)
	}); err != nil {
		return 0, err
	}
	var agreed bool
	if err := s.expect(tagCompressionDone, func(d *denc.Decoder) { agreed, method = d.Bool(), d.U32() }); err != nil || !agreed {
		return 0, err
	}
	if method != 0 && !slices.Contains(own, method) {
		return 0, protocolError("the peer chose to compress with %v, which was not offered", squeeze.Method(method))
	}
	return method, nil
}

func (s *socket) grantCompression(own []uint32) (method uint32, err error) {
	if err := s.expect(tagCompressionRequest, func(d *denc.Decoder) {
		wanted, offered := d.Bool(), denc.DecodeList(d, (*denc.Decoder).U32)
		if i := slices.IndexFunc(offered, func(m uint32) bool { return slices.Contains(own, m) }); wanted && i >= 0 {
			method = offered[i]
		}
	}); err != nil {
		return 0, err
	}
	return method, s.send(tagCompressionDone, func(e *denc.Encoder) {
		e.Bool(method != 0)
		e.U32(method)
	})
}

// A compressor packs each segment of a frame by itself. A frame that is small, or does not shrink, stays plain.
type compressor struct {
	codec
	method squeeze.Method
	from   int
}

type packingRoom struct{ joined, packed []byte }

var packingRooms = sync.Pool{New: func() any { return new(packingRoom) }}

func (c compressor) appendFrame(b *core.Batch, t tag, p parts) (err error) {
	var pre preamble
	pre.describe(t, p)
	size := pre.length[segHeader] + pre.payload()
	if size < c.from {
		return c.codec.appendFrame(b, t, p)
	}
	room := packingRooms.Get().(*packingRoom)
	defer packingRooms.Put(room)
	room.packed = room.packed[:0]
	packed := make(parts, pre.count)
	for i := range packed {
		if pre.length[i] == 0 {
			continue
		}
		start := len(room.packed)
		if room.packed, err = c.method.Append(room.packed, room.join(p.segment(i))); err != nil {
			return err
		}
		packed[i] = mempool.Segment{Bytes: room.packed[start:]}
	}
	if len(room.packed) >= size {
		return c.codec.appendFrame(b, t, p)
	}
	return c.codec.appendFrame(b, t|tagCompressed, packed)
}

func (r *packingRoom) join(p parts) []byte {
	if len(p) == 1 {
		return p[0].Bytes
	}
	r.joined = r.joined[:0]
	for _, part := range p {
		r.joined = append(r.joined, part.Bytes...)
	}
	return r.joined
}

// measure takes a compressed frame that has been opened, and lays it out as its plain segments
// will lie, in at most limit bytes. The packed ones are copied, since expand may have to wait for memory.
func (f *frame) measure(method squeeze.Method, limit int) (err error) {
	f.size = 0
	for i, packed := range f.segment {
		if f.offset[i], f.length[i] = f.size, 0; len(packed) == 0 {
			continue
		}
		if f.length[i], err = method.Measure(packed, limit-f.size); err != nil {
			return protocolError("%v, compressed with %v: %w", f.tag, method, err)
		}
		if f.size += f.length[i]; f.size > limit {
			return fmt.Errorf("%w: a compressed %v holds more than %d bytes", wire.ErrTooLarge, f.tag, limit)
		}
		f.segment[i] = bytes.Clone(packed)
	}
	return nil
}

// expand is openBody for a frame that has been measured.
func (f *frame) expand(method squeeze.Method, plain []byte) error {
	packed := f.segment
	f.cut(plain)
	f.checked = false // The CRCs were those of other bytes.
	for i, segment := range f.segment {
		if len(packed[i]) == 0 {
			continue
		}
		if err := method.Expand(segment, packed[i]); err != nil {
			return protocolError("%v, compressed with %v: %w", f.tag, method, err)
		}
	}
	return nil
}
