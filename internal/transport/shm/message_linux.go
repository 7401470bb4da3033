package shm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// A handshake message is the magic, the version (2 bytes, little-endian), the kind, a
// byte of flags, and a reason padded with zeros. Every version keeps the size, the magic
// and the place of the version, so that two of them can name each other.
const (
	magic       = "xshm"
	version     = 1
	messageSize = 256
	reasonAt    = 8
)

type kind byte

const (
	greeting kind = iota + 1
	offer         // comes with the sender's segment
	ready
	refusal
)

const flagSameUser = 1

type message struct {
	kind     kind
	sameUser bool
	reason   string
}

func (m message) encode() []byte {
	p := make([]byte, messageSize)
	copy(p, magic)
	binary.LittleEndian.PutUint16(p[4:], version)
	if p[6] = byte(m.kind); m.sameUser {
		p[7] = flagSameUser
	}
	copy(p[reasonAt:], m.reason)
	return p
}

func decode(p *[messageSize]byte) (message, error) {
	if !bytes.HasPrefix(p[:], []byte(magic)) {
		return message{}, fmt.Errorf("%w: it does not speak goxio's shm handshake", errProtocol)
	}
	if theirs := binary.LittleEndian.Uint16(p[4:]); theirs != version {
		return message{}, fmt.Errorf("the peer speaks shm version %d, and we speak version %d", theirs, version)
	}
	reason, _, _ := bytes.Cut(p[reasonAt:], []byte{0})
	return message{kind: kind(p[6]), sameUser: p[7]&flagSameUser != 0, reason: string(reason)}, nil
}

// receive reads one message. The caller closes fds, whatever the error.
func receive(conn *net.UnixConn) (m message, fds []int, err error) {
	var p [messageSize]byte
	oob := make([]byte, unix.CmsgSpace(4))
	n, oobn, flags, _, err := conn.ReadMsgUnix(p[:], oob)
	if err == nil {
		controls, _ := unix.ParseSocketControlMessage(oob[:oobn]) // the kernel wrote it
		for i := range controls {
			rights, _ := unix.ParseUnixRights(&controls[i])
			fds = append(fds, rights...)
		}
		_, err = io.ReadFull(conn, p[n:])
	}
	switch {
	case errors.Is(err, io.EOF):
		return m, fds, fmt.Errorf("the peer hung up: %w", io.ErrUnexpectedEOF)
	case err != nil:
		return m, fds, err
	case flags&unix.MSG_CTRUNC != 0 && len(fds) == 0:
		return m, fds, fmt.Errorf("no descriptor is free for the peer's memory: %w", unix.EMFILE)
	}
	m, err = decode(&p)
	return m, fds, err
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
