package xio

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// ErrAborted says that either end aborted a stream. The text has the cause.
var ErrAborted = core.ErrAborted

// A Stream is a run of bytes each way on a session, with an order and a window of its own: one
// that is stalled or huge holds up no call and no other stream. It survives all that its session
// does. Read returns io.EOF only after every byte that the peer wrote before it closed.
//
// A Stream is a net.Conn. Each end must call Close or Abort.
type Stream struct {
	session *Session
	core    sessionapi.Stream
	closed  atomic.Bool

	reading, writing direction
	unread           mempool.Segment // guarded by reading.turn
}

// A direction is how readers, or writers, wait.
type direction struct {
	turn sync.Mutex // held for a whole Read or Write
	deadline
}

func (s *Session) newStream(c sessionapi.Stream) *Stream {
	st := &Stream{session: s, core: c}
	st.reading.signal, st.writing.signal = c.Signals()
	return st
}

// OpenStream opens a stream, which the peer's Handler.Stream gets with a copy of header: at most
// MaxSetupData bytes. It does not wait for an answer, so a refusal is the error of a later Read or
// Write, and matches ErrNotSent as all of its own errors do.
//
// It waits only for the session's setup, and while the peer's Config.MaxStreams are open. ctx
// bounds that, and not the stream.
func (s *Session) OpenStream(ctx context.Context, header []byte) (*Stream, error) {
	for wait := (<-chan struct{})(s.up); ; {
		select {
		case <-wait:
		case <-s.Done():
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			cause := s.core.Explain(core.ContextError(ctx))
			if wait != s.up {
				cause = fmt.Errorf("%w; %w: the peer's Config.MaxStreams are open", cause, ErrLimit)
			}
			return nil, core.NotSent(cause)
		}
		opened, vacancy, err := s.core.OpenStream(header)
		if err != nil {
			return nil, core.NotSent(err)
		}
		if wait = vacancy; opened != nil {
			return s.newStream(opened), nil
		}
	}
}

func (o *owner) TakesStreams() bool { return o.handler.Stream != nil }

func (o *owner) Stream(c sessionapi.Stream) {
	s := (*Session)(o).newStream(c)
	o.endpoint.parts.Host.Go(func() { o.handler.Stream(s) })
}

// Header returns what the stream was opened with. Do not change it.
func (s *Stream) Header() []byte { return s.core.Header() }

// Session returns the session that carries the stream.
func (s *Stream) Session() *Session { return s.session }

// await waits for unread bytes.
func (s *Stream) await() (err error) {
	for {
		switch {
		case s.closed.Load():
			s.consume(len(s.unread.Bytes))
		case s.reading.expired.Load():
			return os.ErrDeadlineExceeded
		case len(s.unread.Bytes) > 0:
			return nil
		}
		if s.unread, err = s.core.Take(); err != nil || len(s.unread.Bytes) > 0 {
			return err
		}
		<-s.reading.signal
	}
}

func (s *Stream) consume(n int) {
	if s.unread.Bytes = s.unread.Bytes[n:]; len(s.unread.Bytes) == 0 && s.unread.Buffer != nil {
		s.unread.Buffer.Release()
		s.unread = mempool.Segment{}
	}
}

// Read implements net.Conn. What arrived before the session ended can still be read.
func (s *Stream) Read(p []byte) (int, error) {
	s.reading.turn.Lock()
	defer s.reading.turn.Unlock()
	if len(p) == 0 && !s.closed.Load() {
		return 0, nil
	}
	if err := s.await(); err != nil {
		return 0, err
	}
	n := copy(p, s.unread.Bytes)
	s.consume(n)
	return n, nil
}

// WriteTo gives w the rest of the stream, from the memory in which it arrives.
func (s *Stream) WriteTo(w io.Writer) (total int64, err error) {
	s.reading.turn.Lock()
	defer s.reading.turn.Unlock()
	for {
		if err := s.await(); err == io.EOF { //nolint:errorlint // it is never wrapped
			return total, nil
		} else if err != nil {
			return total, err
		}
		size := len(s.unread.Bytes)
		n, err := w.Write(s.unread.Bytes[:size:size])
		n = min(max(n, 0), size)
		s.consume(n)
		if total += int64(n); err != nil || n < size {
			return total, cmp.Or(err, io.ErrShortWrite)
		}
	}
}

// Write implements net.Conn. It returns once it has copied p, and waits while the peer's window
// is full. Writes from several goroutines do not interleave.
func (s *Stream) Write(p []byte) (done int, err error) {
	s.writing.turn.Lock()
	defer s.writing.turn.Unlock()
	for !s.writeExpired() {
		n, err := s.core.Put(p[done:])
		if done += n; err != nil || done == len(p) {
			return done, err
		}
		<-s.writing.signal
	}
	s.core.GiveUp()
	return done, os.ErrDeadlineExceeded
}

func (s *Stream) writeExpired() bool { return s.writing.expired.Load() && !s.closed.Load() }

// ReadFrom reads r to its end, into the memory from which the stream sends. It leaves the
// stream open; if it fails, Abort keeps the peer from taking a part for the whole.
func (s *Stream) ReadFrom(r io.Reader) (total int64, err error) {
	s.writing.turn.Lock()
	defer s.writing.turn.Unlock()
	for limit := wire.StreamWindow; !s.writeExpired(); {
		n, full, err := s.core.Fill(r, limit)
		switch total += int64(n); {
		case err == io.EOF: //nolint:errorlint // the contract of io.Reader
			return total, nil
		case err != nil:
			return total, err
		case full:
			<-s.writing.signal
		default: // a source that trickles gets a small block to wait with
			limit = max(4*n, wire.StreamWindow)
		}
	}
	return total, os.ErrDeadlineExceeded
}

// CloseWrite has the peer read io.EOF after what was written. This end can go on reading.
func (s *Stream) CloseWrite() error { return s.core.CloseWrite() }

// Close is CloseWrite that also drops what is unread, and makes the peer's writes fail. It does
// not wait: what was written is still delivered, and Session.Close waits for that. If it cuts a
// Write in two, it aborts the stream, as does CloseWrite.
func (s *Stream) Close() error {
	s.close(nil)
	return nil
}

// Abort ends the stream at once, and drops what is under way. Reads and writes at both ends fail
// with ErrAborted and cause's text. After Close it does nothing.
func (s *Stream) Abort(cause error) { s.close(cmp.Or(cause, ErrClosed)) }

func (s *Stream) close(cause error) {
	s.core.Close(cause)
	s.closed.Store(true)
	s.reading.set(time.Time{})
	s.writing.set(time.Time{})
}

// Done is closed when either end has closed or aborted the stream, or its session has ended.
// There may still be bytes to read.
func (s *Stream) Done() <-chan struct{} { return s.core.Done() }

// Err returns why Done is closed, or nil. After a Close at either end it matches ErrClosed.
func (s *Stream) Err() error { return s.core.Err() }

// SetDeadline implements net.Conn. A stream can be used again after a deadline has passed.
func (s *Stream) SetDeadline(t time.Time) error {
	return cmp.Or(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.setDeadline(&s.reading, t) }

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.setDeadline(&s.writing, t) }

func (s *Stream) setDeadline(d *direction, t time.Time) error {
	if s.closed.Load() {
		return fmt.Errorf("xio: the stream is %w", ErrClosed)
	}
	d.set(t)
	return nil
}

// LocalAddr returns this end of the link that the session now uses. Its network is the scheme.
func (s *Stream) LocalAddr() net.Addr {
	local, _ := s.session.core.Ends()
	return local.Net()
}

// RemoteAddr returns the other end of that link.
func (s *Stream) RemoteAddr() net.Addr {
	_, remote := s.session.core.Ends()
	return remote.Net()
}
