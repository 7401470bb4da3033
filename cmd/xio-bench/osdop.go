package main

import (
	"encoding/binary"

	"github.com/goxio/goxio/messenger"
)

// Ceph's ceph_perf_msgr_client sends no plan, only OSD operations, and wants a reply to
// each that it can decode. So that it can drive a server, all get the same empty success.
const (
	typeOSDOp      = 42
	typeOSDOpReply = 43
)

var osdOpReply = messenger.Message{Type: typeOSDOpReply, Version: 8, CompatVersion: 2, Front: emptyOSDOpReply()}

func emptyOSDOpReply() []byte {
	const (
		placement = 8 + 4          // pool, group
		outcome   = 8 + 4 + 12 + 4 // flags, result, an unused version, epoch
		ops       = 4 + 4          // an empty list, the attempt
		versions  = 12 + 8         // for replay, for the user
		trailer   = 1 + 24         // no redirect, no trace
	)
	front := binary.LittleEndian.AppendUint32(nil, 0) // the object's name is empty
	front = append(front, 1)                          // the placement's encoding
	front = append(front, make([]byte, placement)...)
	front = binary.LittleEndian.AppendUint32(front, ^uint32(0)) // no preferred OSD
	return append(front, make([]byte, outcome+ops+versions+trailer)...)
}
