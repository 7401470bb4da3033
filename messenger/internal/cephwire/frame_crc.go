package cephwire

import (
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/crc"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// crcCodec sends segments in the clear, each with a CRC.
//
//	revision 0: preamble, all segments, status, four CRCs
//	revision 1: preamble, first segment and its CRC; if there are more: those, status, three CRCs
type crcCodec struct {
	rev1 bool
	// trusting checks no segment, as with ms_crc_data = false. What is sent has CRCs all the same, which suits every peer.
	trusting bool
}

func (crcCodec) headSize([]byte) int { return preambleSize }

// firstInEpilogue returns the first segment whose CRC comes at the end of the frame.
func (c crcCodec) firstInEpilogue() int {
	if c.rev1 {
		return 1
	}
	return 0
}

func (c crcCodec) epilogueSize(p *preamble) int {
	if c.rev1 && p.count == 1 {
		return 0
	}
	return 1 + 4*(maxSegments-c.firstInEpilogue())
}

func (c crcCodec) openHead(f *frame, head []byte) error {
	if err := f.parse(head); err != nil {
		return err
	}
	at := preambleSize
	for i, n := range &f.length {
		f.offset[i] = at
		if at += n; i < c.firstInEpilogue() && n > 0 {
			at += 4
		}
	}
	f.size = at + c.epilogueSize(&f.preamble)
	return nil
}

func (c crcCodec) openBody(f *frame, raw []byte) error {
	f.cut(raw)
	f.crc, f.checked, f.aborted = [maxSegments]uint32{}, !c.trusting, false
	epilogue := raw[f.size-c.epilogueSize(&f.preamble):]
	if len(epilogue) > 0 {
		if err := f.readLateStatus(epilogue[0], c.rev1); err != nil || f.aborted {
			return err
		}
	}
	for i := range f.count {
		if f.length[i] == 0 || c.trusting {
			continue
		}
		sent := raw[f.offset[i]+f.length[i]:]
		if first := c.firstInEpilogue(); i >= first {
			sent = epilogue[1+4*(i-first):]
		}
		if f.crc[i] = crc.Update(0, f.segment[i]); ^f.crc[i] != le.Uint32(sent) {
			return checksumError(f.tag, i, le.Uint32(sent))
		}
	}
	return nil
}

func checksumError(t tag, segment int, sent uint32) error {
	if sent == 0 {
		return fmt.Errorf("%w: segment %d of %v has no CRC; ms_crc_data must be the same at both ends", wire.ErrChecksum, segment, t)
	}
	return fmt.Errorf("%w in segment %d of %v", wire.ErrChecksum, segment, t)
}

func (c crcCodec) appendFrame(b *core.Batch, t tag, p parts) error {
	var pre preamble
	pre.describe(t, p)
	b.Frames = pre.append(b.Frames)
	var sent [maxSegments]uint32
	for i := range pre.count {
		var sum uint32
		for _, part := range p.segment(i) {
			if len(part.Bytes) > 0 {
				sum = crc.Update(sum, part.Bytes)
				appendPart(b, part)
			}
		}
		if sent[i] = ^sum; i < c.firstInEpilogue() && pre.length[i] > 0 {
			b.Frames = le.AppendUint32(b.Frames, sent[i])
		}
	}
	if c.epilogueSize(&pre) == 0 {
		return nil
	}
	var status byte
	if c.rev1 {
		status = lateComplete
	}
	epilogue := append(b.Frames, status)
	for _, sum := range sent[c.firstInEpilogue():] {
		epilogue = le.AppendUint32(epilogue, sum)
	}
	b.Frames = epilogue
	return nil
}
