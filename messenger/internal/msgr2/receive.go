package msgr2

import (
	"context"
	"fmt"

	"github.com/goxio/goxio/messenger/internal/wire"
)

// maxControlFrame is far above any control frame that can follow the handshake.
const maxControlFrame = 1024

// readLoop handles frames until the link fails.
func (l *link) readLoop(ctx context.Context) error {
	if l.source = l.conn; l.out.raw != nil {
		l.source = newSource(l.out.raw)
	}
	l.in.src, l.in.readAhead = l, maxReadBuffer
	for {
		err := l.readHead()
		switch {
		case err != nil:
		case l.frame.tag == tagMessage:
			err = l.readMessage(ctx)
		default:
			err = l.readControl()
		}
		if err != nil {
			return err
		}
	}
}

// Read reads from the socket. What the frames of the last read gave rise to, replies
// and acks, goes out first and in one write.
func (l *link) Read(p []byte) (int, error) {
	l.uncork()
	n, err := l.source.Read(p)
	l.heard.Store(true)
	return n, err
}

// uncork comes before every wait of the reader.
func (l *link) uncork() {
	s := l.session
	s.mu.Lock()
	// Outcomes first: what their callbacks send joins this write.
	l.finishLocked()
	l.corked = false
	l.writeOnce()
	l.finishLocked()
	s.mu.Unlock()
}

func (l *link) finishLocked() {
	if s := l.session; s.finishable() {
		s.mu.Unlock()
		s.finishDelivered()
		s.mu.Lock()
	}
}

func (l *link) readControl() error {
	f, s := &l.frame, l.session
	if f.size > maxControlFrame || f.length[0] < 8 || f.tag != tagAck && f.tag != tagKeepalive && f.tag != tagKeepaliveAck {
		return protocolError("unexpected %v of %d bytes", f.tag, f.size)
	}
	raw, err := l.in.take(f.size)
	if err != nil {
		return err
	}
	if err := l.rx.openBody(f, raw); err != nil || f.aborted {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch f.tag {
	case tagAck:
		l.noteAck(le.Uint64(f.segment[0]))
	case tagKeepalive:
		l.echoDue, l.echo = true, [8]byte(f.segment[0])
	default:
		s.pongs++
		s.announceChange()
	}
	return nil
}

// noteAck believes no ack for a message that was not sent. The caller holds mu.
func (l *link) noteAck(seq uint64) { l.session.acked = max(l.session.acked, min(seq, l.collected)) }

func (l *link) readMessage(ctx context.Context) error {
	f, s := &l.frame, l.session
	if f.length[segHeader] != headerSize {
		return protocolError("a message header of %d bytes", f.length[segHeader])
	}
	if limit := s.wire.cfg.MaxMessageSize; int64(f.payload()) > limit {
		return fmt.Errorf("%w: the peer sends %d bytes, and the most is %d", wire.ErrTooLarge, f.payload(), limit)
	}
	in := newInbound(s.wire.cfg.Pool)
	defer in.Release()
	if err := l.admit(ctx, in); err != nil {
		return err
	}
	raw, err := l.readBody(ctx, in)
	if err != nil {
		return err
	}
	if err := l.rx.openBody(f, raw); err != nil || f.aborted {
		return err
	}
	in.fill(f, !l.secure)
	header, ack := parseHeader((*[headerSize]byte)(f.segment[segHeader]))
	if l.log.On() {
		l.traceMessage("msgr2 message received", &header, f.payload(), ack)
	}

	s.mu.Lock()
	// A gap is no error: Ceph leaves one for an aborted frame, and after a partial reset.
	ended, fresh := s.cause, header.Seq > s.received
	if ended == nil {
		s.received, l.corked = max(s.received, header.Seq), true
		l.noteAck(ack)
	}
	s.mu.Unlock()
	if fresh && ended == nil {
		s.conn.Deliver(header, in, nil)
	}
	return ended
}

// admit charges the message to the throttle. While that is full the link is not
// read, which is msgr2's only flow control.
func (l *link) admit(ctx context.Context, in *inbound) error {
	throttle, size := l.session.policy.Throttle, int64(l.frame.payload())
	if !throttle.TryAcquire(size) {
		if awaited, err := l.isAwaited(); awaited || err != nil {
			return err
		}
		if err := l.pause(func() error { return throttle.Acquire(ctx, size) }); err != nil {
			return err
		}
	}
	in.throttle, in.charge = throttle, size
	return nil
}

// isAwaited looks ahead at the header, to let an answer pass the throttle that its caller may be filling.
func (l *link) isAwaited() (bool, error) {
	if l.secure && !l.rev1 {
		return false, nil // The header is still encrypted.
	}
	start, err := l.in.peek(preambleSize + headerSize)
	if err != nil {
		return false, err
	}
	header, _ := parseHeader((*[headerSize]byte)(start[preambleSize:]))
	return l.session.conn.Awaits(header.Tid), nil
}

func (l *link) pause(wait func() error) error {
	l.uncork()
	l.paused.Store(true)
	defer l.paused.Store(false)
	defer l.heard.Store(true)
	return wait()
}

// readBody returns the whole frame: a small one in the read buffer, a large one
// in a pool buffer of its own, placed so that its data starts on a page boundary.
func (l *link) readBody(ctx context.Context, in *inbound) (raw []byte, err error) {
	f, cfg := &l.frame, &l.session.wire.cfg
	hasData := f.length[segData] > 0
	if f.size <= maxInPlace && (!cfg.AlignData || !hasData) {
		return l.in.take(f.size)
	}
	lead := 0
	if hasData {
		lead = -f.offset[segData] & (pageSize - 1)
	}
	size := lead + f.size
	if int64(f.payload()) > cfg.Pool.Limit() {
		return nil, fmt.Errorf("%w: the peer sends %d bytes, and the pool holds %d", wire.ErrTooLarge, f.payload(), cfg.Pool.Limit())
	}
	if in.buffer, err = cfg.Pool.TryGet(size); err != nil {
		if err := l.awaitMemory(ctx, in, size); err != nil {
			return nil, err
		}
	}
	raw = in.buffer.Bytes()[lead:]
	return raw, l.in.takeInto(raw)
}
