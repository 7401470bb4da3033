package messenger_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// echoStreams answers with the peer's name, the header, and all that it reads.
var echoStreams = dispatching(messenger.Dispatcher{Stream: func(c *messenger.Conn, s *xio.Stream) {
	defer s.Close()
	_, _ = io.WriteString(s, c.Peer().Name.String()+string(s.Header())) // the opener checks
	_, _ = s.WriteTo(s)
}})

func (l *lab) echoStream(from *node, c *messenger.Conn, meanwhile func()) {
	s, err := c.OpenStream(l.ctx, []byte("/"))
	if err != nil {
		l.t.Error(err)
		return
	}
	defer s.Close()
	part := bytes.Repeat([]byte("0123456789"), 10_000)
	go func() {
		for range 5 {
			_, _ = s.Write(part) // the echo shows
			meanwhile()
		}
		_ = s.CloseWrite()
	}()
	got, err := io.ReadAll(s)
	if want := append([]byte(from.peer.Name.String()+"/"), bytes.Repeat(part, 5)...); err != nil || !bytes.Equal(got, want) {
		l.t.Errorf("got %d bytes that begin with %.10q, and %v", len(got), got, err)
	}
}

func TestStreamsOpenWhileDialsCross(t *testing.T) {
	eachTransport(t, func(_ *testing.T, l *lab) {
		for i := range int64(5) {
			nodes := [...]*node{l.start(entity.OSD(2*i), echoStreams), l.start(entity.OSD(2*i+1), echoStreams)}
			together(2, func(i int) { l.echoStream(nodes[i], nodes[i].conn(nodes[1-i]), func() {}) })
			l.must(nodes[0].conn(nodes[1]).Close(l.ctx))
		}
	})
}

func TestStreamsOutliveSockets(t *testing.T) {
	whereCutsWork(t, func(_ *testing.T, l *lab) {
		a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), echoStreams)
		l.echoStream(a, a.conn(b), func() { l.cut(a, b) })
	})
}

func TestStreamFailsWithThePeersProcess(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), echoStreams)
		c := a.conn(b)
		s, err := c.OpenStream(l.ctx, nil)
		l.must(err)
		_, err = s.Read(make([]byte, 1))
		l.must(err)
		b.restart()
		if _, err = io.ReadAll(s); !errors.Is(err, messenger.ErrOutcomeUnknown) {
			t.Errorf("the stream ended with %v", err)
		}
		_ = a.await("remote reset")
		l.echoStream(a, c, func() {})
		c.MarkDown()
		_, err = c.OpenStream(l.ctx, nil)
		l.wantError(err, messenger.ErrNotSent, messenger.ErrMarkedDown)
	})
}

func TestRefusedStreams(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), nodeSpec{})
		s, err := a.conn(b).OpenStream(l.ctx, nil)
		if l.onMsgr2() {
			l.wantError(err, messenger.ErrNotSent, xio.ErrMissingFeatures)
			return
		}
		l.must(err)
		defer s.Close()
		_, err = io.ReadAll(s)
		l.wantError(err, messenger.ErrNotSent)
		l.wantText(err, "no handler for streams")
	})
}
