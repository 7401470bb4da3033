package cephwire

import (
	"fmt"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// scratch is where a link puts a frame together.
type scratch struct {
	header [headerSize]byte
	parts  parts
	plain  []byte
}

// output adds what is due to b. A message gets its number only here, when it can go.
func (l *link) output(b *core.Batch) (more bool) {
	s := l.session
	defer s.x.UnlockAndFlush()
	if !l.lock() {
		return false
	}
	b.Lone = false // a small batch stays in the cache between its checksums and its write
	err, first := l.appendSignals(b), l.sent
	for err == nil && s.link == l {
		m := l.nextMessage()
		if more = m != nil; !more || b.Full() {
			break
		}
		err = l.appendMessage(b, m)
	}
	if err == nil && l.ackDue && l.ackSent < s.received {
		l.ackSent, err = s.received, l.appendControl(b, tagAck, s.received)
	}
	if err != nil {
		l.Fail(err)
	}
	if l.ackDue, l.queued = false, more; s.peer.Lossy && l.sent != first || l.pongDue {
		b.Written = l.written
	}
	if l.sent != first && (s.x.In.Stalled() || l.in.paused) {
		s.x.Progress() // answers have left the queue, or a new call needs the link to be read
	}
	s.x.Out.Serve()
	return more && err == nil
}

func (l *link) appendSignals(b *core.Batch) (err error) {
	if probe := l.keepaliveDue || l.pingDue; probe && l.deaf {
		// An ack gets no answer, but makes TCP find out whether the peer's host is still there.
		l.pongDue = l.pongDue || l.pingDue
		err = l.appendControl(b, tagAck, l.session.received)
	} else if probe {
		// No two stamps are equal, however coarse the clock, or an earlier echo could end a ping.
		l.stamped = max(time.Now().UnixNano(), l.stamped+1)
		stamp := uint64(uint32(l.stamped/1e9)) | uint64(l.stamped%1e9)<<32
		if l.ping != 0 && !l.pingDue {
			stamp = l.ping // a peer echoes only the last that it has read
		}
		if err = l.appendControl(b, tagKeepalive, stamp); l.pingDue {
			l.ping = stamp
		}
	}
	if l.echoDue && err == nil {
		err = l.appendControl(b, tagKeepaliveAck, l.echo)
	}
	l.keepaliveDue, l.pingDue, l.echoDue = false, false, false
	return err
}

func (l *link) appendControl(b *core.Batch, t tag, value uint64) error {
	word := l.scratch.header[:8]
	le.PutUint64(word, value)
	l.scratch.parts = append(l.scratch.parts[:0], mempool.Segment{Bytes: word})
	return l.tx.appendFrame(b, t, l.scratch.parts)
}

// nextMessage returns the next to replay, or else to take; or nil.
func (l *link) nextMessage() *engine.Outgoing {
	s := l.session
	if l.sent < s.retained.Last() {
		return *s.retained.At(l.sent + 1)
	}
	m := s.x.Out.Next()
	if m == nil || s.retainedBytes < s.wire.maxRetained {
		return m
	}
	// The acks may be behind requests that we do not read. A new link starts with one.
	if l.in.paused {
		l.Fail(fmt.Errorf("%w: %d bytes are unacknowledged", core.ErrLimit, s.retainedBytes))
	}
	return nil
}

// appendMessage unlocks while it checksums or encrypts a large message.
func (l *link) appendMessage(b *core.Batch, m *engine.Outgoing) error {
	s, sc := l.session, &l.scratch
	if l.sent++; l.sent > s.retained.Last() {
		s.take(m)
	}
	h := wire.HeaderOf(m.Header)
	sc.header = [headerSize]byte{}
	putHeader(&sc.header, h, l.sent, s.received)
	if l.ackSent = s.received; l.log.On() {
		l.traceMessage("message sent", h, l.sent, m.Size, s.received)
	}
	front, middle, data := wire.Unpack(m.Header, m.Data)
	sc.parts = append(append(sc.parts[:0], mempool.Segment{Bytes: sc.header[:]}, front, middle), data...)
	if m.Size >= copyLimit {
		sc.hold()
		s.x.UnlockAndFlush()
		defer s.x.Lock()
		defer sc.letGo()
	}
	return l.tx.appendFrame(b, tagMessage, sc.parts)
}

// hold makes the parts outlive their message, which may be freed once the lock is released.
func (sc *scratch) hold() {
	for i := range sc.parts {
		if part := &sc.parts[i]; part.Buffer != nil {
			part.Buffer.Retain()
		} else {
			start := len(sc.plain)
			sc.plain = append(sc.plain, part.Bytes...)
			part.Bytes = sc.plain[start:]
		}
	}
}

func (sc *scratch) letGo() {
	for _, part := range sc.parts {
		if part.Buffer != nil {
			part.Buffer.Release()
		}
	}
	clear(sc.parts)
	sc.plain = sc.plain[:0]
}

// acknowledgeWritten is for a lossy link, on which a message is done with once it is written, and for a deaf peer's pings.
func (l *link) acknowledgeWritten() {
	s := l.session
	defer s.x.UnlockAndFlush()
	if !l.lock() {
		return
	}
	if s.peer.Lossy {
		s.acknowledge(l.sent)
	}
	if l.pongDue {
		l.pongDue = false
		s.x.Out.Pong()
	}
	s.x.Progress()
}
