package cephrdma

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/goxio/goxio/internal/verbs"
)

const (
	// A record is five hexadecimal fields with colons between them, and a zero byte.
	recordSize = 65
	// maxNumber is the largest number of a QP or a packet.
	maxNumber = 1<<24 - 1
)

var errPlainTCP = errors.New("the peer speaks plain TCP, and this end async+rdma: give both the same ms_type")

// A record tells the peer of one QP.
type record struct {
	verbs.End
	peerQP uint32 // 0 in the first record of the three
}

func (r record) encode() []byte {
	return fmt.Appendf(nil, "%04x:%08x:%08x:%08x:%x\x00", r.LID, r.QP, r.PSN, r.peerQP, r.GID[:])
}

// isBanner recognises the start of msgr1 and of msgr2, whose senders wait before a record's length is reached.
func isBanner(start []byte) bool { return bytes.HasPrefix(start, []byte("ceph v")) }

func parseRecord(text []byte) (r record, err error) {
	var lid [2]byte
	var qp, psn, peerQP [4]byte
	into := [][]byte{lid[:], qp[:], psn[:], peerQP[:], r.GID[:]}
	body, ok := bytes.CutSuffix(text, []byte{0})
	fields := bytes.Split(body, []byte{':'})
	ok = ok && len(fields) == len(into)
	for i := 0; ok && i < len(into); i++ {
		if ok = len(fields[i]) == 2*len(into[i]); ok {
			_, err = hex.Decode(into[i], fields[i])
			ok = err == nil
		}
	}
	be := binary.BigEndian
	r.LID, r.QP, r.PSN, r.peerQP = be.Uint16(lid[:]), be.Uint32(qp[:]), be.Uint32(psn[:]), be.Uint32(peerQP[:])
	// The QPs 0 and 1 are those of the fabric's management.
	if !ok || r.QP < 2 || max(r.QP, r.PSN, r.peerQP) > maxNumber {
		return record{}, fmt.Errorf("the peer sent %q, which describes no queue pair", text)
	}
	return r, nil
}
