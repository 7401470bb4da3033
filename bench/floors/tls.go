package main

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"

	"github.com/goxio/goxio/bench/internal/rig"
)

// A secured is crypto/tls on a stream, with one system call for all the records of a write.
type secured struct {
	*tls.Conn
	buffers *bufio.ReadWriter
}

// buffered is what crypto/tls takes for its connection.
type buffered struct {
	net.Conn
	buffers   *bufio.ReadWriter
	handshake *bool // whose flights must not wait
}

func (b buffered) Read(p []byte) (int, error) { return b.buffers.Read(p) }

func (b buffered) Write(p []byte) (int, error) {
	n, err := b.buffers.Write(p)
	if err == nil && *b.handshake {
		err = b.buffers.Flush()
	}
	return n, err
}

func (s secured) Write(p []byte) (int, error) {
	n := must(s.Conn.Write(p))
	return n, s.buffers.Flush()
}

// secure trusts any server: that is this program's own child.
func (t *trial) secure(stream io.ReadWriter) io.ReadWriter {
	const size = 256 << 10
	handshake := true
	under := buffered{t.conn, bufio.NewReadWriter(bufio.NewReaderSize(stream, size), bufio.NewWriterSize(stream, size)), &handshake}
	conn := tls.Client(under, &tls.Config{InsecureSkipVerify: true, DynamicRecordSizingDisabled: true})
	if t.serving {
		own := must(rig.SelfSigned())
		conn = tls.Server(under, &tls.Config{Certificates: []tls.Certificate{own}, DynamicRecordSizingDisabled: true})
	}
	check(conn.Handshake())
	handshake = false
	return secured{conn, under.buffers}
}
