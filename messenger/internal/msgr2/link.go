package msgr2

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/internal/wire"
)

const (
	// corkLimit is how much the handlers of one read may send before it is written anyway.
	corkLimit = 60 << 10
	// maxBatchBytes keeps a batch in the cache between its checksums and its write.
	maxBatchBytes = 256 << 10
	// A monitor drops a client after five silent minutes.
	maxKeepaliveInterval = 10 * time.Second
)

// A link carries a session over one socket.
//
// The session's goroutine reads. Whoever has something to send and finds the link
// idle writes, once and without waiting; the link's own goroutine writes whatever
// that leaves. Setting writing makes its setter the owner of the socket's batch.
type link struct {
	*socket
	session *session
	fail    context.CancelCauseFunc
	work    signal // For the link's goroutine.
	source  io.Reader

	heard  atomic.Bool // Bytes came since the last tick.
	paused atomic.Bool // We stopped reading, so the peer's silence is our doing.

	// Guarded by the session's mu.
	corked         bool // The reader will write before it next waits.
	writing        bool
	leftOver       bool // The batch is half written, and the link's goroutine inherits it.
	stopped        bool
	collected      uint64 // The last seq put into a batch,
	written        uint64 // and the last one whose batch has left.
	unwrittenBytes int    // Of the messages after collected.
	ackSent        uint64
	keepaliveDue   bool
	echoDue        bool
	echo           [8]byte

	// Guarded by writing.
	messages []*outgoing
	control  [8]byte
	single   parts
}

// serve runs a link until it fails. It reports whether the link was of any use.
func (s *session) serve(ctx context.Context, sock *socket) (progressed bool, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	l := &link{socket: sock, session: s, fail: fail, work: make(signal, 1), single: make(parts, 1)}
	sock.log = sock.log.With(trace.ID("session", s.id()))
	sock.log.Debug("msgr2 link up", zap.Stringer("peer", s.peer.Name), zap.Bool("dialled", sock.dialled), zap.Bool("secure", sock.secure),
		zap.Bool("lossy", s.peer.Lossy), zap.Stringer("features", s.peer.Features), zap.Uint64("connect_seq", s.connectSeq),
		zap.Uint64("received", s.received), zap.Uint64("acked", s.acked))
	context.AfterFunc(ctx, func() { sock.conn.Close() })
	if err := sock.conn.SetDeadline(time.Time{}); err != nil {
		fail(err)
	}
	s.mu.Lock()
	s.latest = sock.conn
	s.mu.Unlock()
	s.conn.Up(s.peer)
	s.finishDelivered()

	s.mu.Lock()
	l.collected, l.written, l.unwrittenBytes, l.ackSent = s.retained.First()-1, s.retained.First()-1, s.retainedBytes, s.received
	l.keepaliveDue = s.pings > 0
	s.link = l
	s.signalRoom()
	started, receivedBefore, ackedBefore := time.Now(), s.received, l.written
	s.mu.Unlock()

	writerDone := make(chan struct{})
	go func() {
		defer close(writerDone)
		l.writeLoop(ctx)
	}()
	fail(l.readLoop(ctx))
	sock.conn.Close()
	<-writerDone
	l.stop()
	s.finishDelivered()
	sock.log.Debug("msgr2 link down", zap.Error(context.Cause(ctx)))

	// A peer that drops every link at once, or at the same message, must meet a back-off.
	lasted := time.Since(started) > s.wire.cfg.MaxBackoff
	return lasted || s.received != receivedBefore || s.acked > ackedBefore, context.Cause(ctx)
}

// stop detaches the link once no sender is inside a write. The link's goroutine has ended.
func (l *link) stop() {
	s := l.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for l.stopped = true; l.writing && !l.leftOver; {
		_ = s.await(context.Background(), l.work)
	}
	if s.link = nil; s.peer.Lossy {
		s.acked = l.written
	}
}

// pending reports whether there is something to write. The caller holds mu.
func (l *link) pending() bool {
	s := l.session
	return l.collected < s.retained.Last() || l.keepaliveDue || l.echoDue || l.ackSent < s.received && !s.peer.Lossy
}

// writeOnce writes one batch if the link is idle. The caller holds mu, which it releases meanwhile.
func (l *link) writeOnce() {
	if l.writing || l.stopped || !l.pending() {
		return
	}
	if l.writeBatch(false); l.leftOver || l.stopped || l.session.closing || l.pending() {
		l.work.raise()
	}
}

// writeBatch writes the batch that was left over, or else a new one. The caller
// holds mu, which it releases meanwhile.
func (l *link) writeBatch(mayWait bool) {
	if l.writing = true; l.leftOver {
		l.leftOver = false
		l.session.mu.Unlock()
	} else {
		l.collectAndUnlock()
	}
	done, err := l.out.write(mayWait)
	if err != nil {
		l.fail(err)
	}
	l.session.mu.Lock()
	switch {
	case err != nil:
		l.writing, l.stopped = false, true
	case done:
		l.writing, l.written = false, l.collected
	default:
		l.leftOver = true
	}
}

// collectAndUnlock picks what is due under mu, and encodes it after releasing mu.
func (l *link) collectAndUnlock() {
	s := l.session
	for size := 0; l.collected < s.retained.Last() && size < maxBatchBytes; {
		l.collected++
		o := *s.retained.At(l.collected)
		o.header.Seq, o.exposed = l.collected, true
		l.messages = append(l.messages, o)
		l.unwrittenBytes -= o.size
		size += o.size + preambleSize + headerSize
	}
	ack, keepalive, echo, stamp := s.received, l.keepaliveDue, l.echoDue, l.echo
	ackAlone := ack > l.ackSent && len(l.messages) == 0 && !s.peer.Lossy
	l.ackSent, l.keepaliveDue, l.echoDue = ack, false, false
	s.signalRoom()
	s.mu.Unlock()

	if keepalive {
		l.out.shrink()
		now := time.Now()
		l.appendControl(tagKeepalive, uint64(uint32(now.Unix()))|uint64(now.Nanosecond())<<32)
	}
	if echo {
		l.appendControl(tagKeepaliveAck, le.Uint64(stamp[:]))
	}
	if ackAlone {
		l.appendControl(tagAck, ack)
	}
	for _, o := range l.messages {
		putHeader(&o.encodedHeader, &o.header, ack)
		l.tx.appendFrame(&l.out, tagMessage, o.parts)
		if l.log.On() {
			l.traceMessage("msgr2 message sent", &o.header, o.size, ack)
		}
	}
	clear(l.messages)
	l.messages = l.messages[:0]
}

func (l *link) appendControl(t tag, value uint64) {
	le.PutUint64(l.control[:], value)
	l.single[0].Bytes = l.control[:]
	l.tx.appendFrame(&l.out, t, l.single)
}

func (l *link) traceMessage(event string, h *wire.Header, size int, ack uint64) {
	l.log.Trace(event, zap.Uint64("seq", h.Seq), zap.Uint64("tid", h.Tid), zap.Uint16("type", h.Type), zap.Int("size", size), zap.Uint64("ack", ack))
}

// writeLoop is the link's goroutine.
func (l *link) writeLoop(ctx context.Context) {
	timeout := l.session.wire.cfg.PeerTimeout
	interval := max(min(timeout/3, maxKeepaliveInterval), time.Millisecond)
	// A timer of its own, since this goroutine may be stuck in a write to the dead peer.
	watchDone := make(chan struct{})
	go func() {
		defer close(watchDone)
		l.watch(ctx, interval, timeout)
	}()
	for ctx.Err() == nil {
		l.drain()
		select {
		case <-l.work:
		case <-ctx.Done():
		}
	}
	<-watchDone
}

// drain writes until nothing is due. If the session is closing, it then ends the stream.
func (l *link) drain() {
	s := l.session
	for {
		s.finishDelivered()
		s.mu.Lock()
		if l.stopped || !l.leftOver && (l.writing || !l.pending()) {
			break
		}
		l.writeBatch(true)
		s.mu.Unlock()
	}
	end := s.closing && !l.writing && !l.stopped
	l.stopped = l.stopped || end
	s.mu.Unlock()
	if end {
		// Closing outright would make the kernel drop unsent bytes if any are unread.
		if half, ok := l.conn.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
			l.fail(wire.ErrClosed)
		}
	}
}

// watch probes a silent peer, and fails the link when it stays silent.
func (l *link) watch(ctx context.Context, interval, timeout time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var silence time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if silence += interval; l.heard.Swap(false) || l.paused.Load() {
			silence = 0
		}
		if silence >= timeout {
			l.fail(fmt.Errorf("%w for %v", wire.ErrPeerTimeout, silence))
			return
		}
		// Sent even while bytes arrive: a peer that only talks must hear from us too.
		l.session.mu.Lock()
		l.keepaliveDue = true
		l.session.mu.Unlock()
		l.work.raise()
	}
}
