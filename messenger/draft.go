package messenger

import (
	"bytes"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/goxio/goxio/internal/serial"
	frames "github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/entity"
)

// A draft is a message that has an Encode, with its own copy of every plain slice. It implements engine.Draft.
type draft struct {
	msg      Message
	metadata []byte
	refs     atomic.Int32
}

var errEncodeExited = errors.New("the message's Encode ended its goroutine")

// newDraft returns a draft with one reference.
func newDraft(msg *Message, metadata []byte) *draft {
	d := &draft{msg: *msg, metadata: bytes.Clone(metadata)}
	d.msg.Front, d.msg.Middle, d.msg.Data = bytes.Clone(msg.Front), bytes.Clone(msg.Middle), slices.Clone(msg.Data)
	for i, s := range d.msg.Data {
		if s.Buffer == nil {
			d.msg.Data[i].Bytes = bytes.Clone(s.Bytes)
		} else {
			s.Buffer.Retain()
		}
	}
	d.Retain()
	return d
}

func (d *draft) Encode(features uint64) (header []byte, data []mempool.Segment, err error) {
	msg, err := d.msg, errEncodeExited
	serial.Shield(func() { msg, err = d.msg.encoded(entity.Features(features)) })
	header, data = new(packed).pack(&msg)
	if len(d.metadata) > 0 {
		header = frames.AppendMetadata(header, d.metadata)
	}
	return header, data, err
}

func (d *draft) Size() int64 { return int64(len(d.msg.Front) + len(d.msg.Middle) + d.msg.DataLen()) }

func (d *draft) Retain() { d.refs.Add(1) }

func (d *draft) Release() {
	if d.refs.Add(-1) > 0 {
		return
	}
	for _, s := range d.msg.Data {
		if s.Buffer != nil {
			s.Buffer.Release()
		}
	}
}
