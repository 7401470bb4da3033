package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/wire"
)

const maxStreamSize = 100_000

// streamBytes is where every stream's data comes from, each at an offset of its own.
var streamBytes = func() []byte {
	p := make([]byte, maxStreamSize+1000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return p
}()

// A tap is the application at one end of a stream. It writes its data and reads the peer's,
// and closes when both are over; or earlier, by chance.
type tap struct {
	end  *end
	s    sessionapi.Stream
	id   int
	peer *tap // nil until the stream is accepted

	data          []byte
	written, read int
	offered       int  // beyond written, by a call during which the world may run
	stalled       bool // it does not read

	wroteAll, closed, aborted bool
	gaveUp                    bool // it closed while it still read
	readErr, writeErr         error
}

func (t *tap) String() string { return fmt.Sprintf("tap %d of %v", t.id, t.end) }

func (e *end) newTap(s sessionapi.Stream) *tap {
	w := e.w
	size := w.Rand.IntN(pick(w, 1, 100, 100, 3000, 3000, 3000, maxStreamSize))
	t := &tap{end: e, s: s, id: len(w.taps), data: streamBytes[len(w.taps)%1000:][:size]}
	w.taps = append(w.taps, t)
	return t
}

// openStream returns nil if the session has no room for one now.
func (e *end) openStream() *tap {
	w := e.w
	s, _, err := e.s.OpenStream(binary.AppendUvarint(nil, uint64(len(w.taps))))
	w.require(err == nil || e.ending != nil || errors.Is(err, core.ErrClosed) || errors.Is(err, core.ErrUnreachable), "%v opens no stream: %v", e, err)
	if s == nil {
		return nil
	}
	t := e.newTap(s)
	w.Go(t.start)
	return t
}

func (e *end) TakesStreams() bool { return e.role != nil || e.id%8 != 7 }

func (e *end) Stream(s sessionapi.Stream) {
	w := e.w
	id, _ := binary.Uvarint(s.Header())
	t, opener := e.newTap(s), w.taps[id]
	w.require(opener.peer == nil, "the stream of %v is accepted twice", opener)
	t.peer, opener.peer, t.stalled = opener, t, opener.stalled
	w.Counts["streams"]++
	w.Go(t.start)
}

func (t *tap) start() {
	w := t.end.w
	t.write()
	t.readOn()
	if t.end.role == nil && w.OneIn(8) {
		w.After(w.UpTo(10*w.latency), func() {
			if t.offered == 0 {
				t.close(pick(w, nil, errAborted))
			}
		})
	}
}

func (t *tap) await(signal chan struct{}, then func()) {
	t.end.w.When(func() bool { return len(signal) > 0 }, func() { <-signal; then() })
}

func (t *tap) write() {
	w := t.end.w
	for t.written < len(t.data) && t.writeErr == nil {
		part := t.data[t.written:]
		part = part[:min(len(part), 1+w.Rand.IntN(pick(w, 500, 5000, maxStreamSize)))]
		var n int
		var full bool
		if t.offered = len(part); w.OneIn(3) {
			n, full, t.writeErr = t.s.Fill(bytes.NewReader(part), wire.MaxStreamChunk)
		} else {
			n, t.writeErr = t.s.Put(part)
			t.s.GiveUp()
			full = n < len(part) && t.writeErr == nil
		}
		if t.written, t.offered = t.written+n, 0; full {
			w.Counts["waits for a stream's window"]++
			_, writable := t.s.Signals()
			t.await(writable, t.write)
			return
		}
		if t.writeErr == nil && w.OneIn(4) {
			w.After(w.UpTo(2*w.latency), t.write)
			return
		}
	}
	if t.writeErr == nil {
		t.writeErr = t.s.CloseWrite()
	}
	if t.wroteAll = t.writeErr == nil; !t.wroteAll {
		t.checkError(t.writeErr)
	}
	t.closeIfDone()
}

func (t *tap) readOn() {
	w := t.end.w
	if t.stalled {
		w.When(func() bool { return !t.stalled }, t.readOn)
		return
	}
	piece, err := t.s.Take()
	switch n := len(piece.Bytes); {
	case n > 0:
		w.require(t.peer != nil && t.read+n <= t.peer.written+t.peer.offered && bytes.Equal(piece.Bytes, t.peer.data[t.read:][:n]), "%v reads wrong bytes at %d", t, t.read)
		if t.read += n; n > wire.MaxStreamInline {
			w.Counts["large pieces of streams"]++
		}
		clear(piece.Bytes) // so that a block that is still in use shows
		piece.Buffer.Release()
		w.After(w.UpTo(pick(w, 1, w.latency)), t.readOn)
		return
	case err == nil:
		readable, _ := t.s.Signals()
		t.await(readable, t.readOn)
		return
	case errors.Is(err, io.EOF):
		w.Counts["whole streams"]++
		w.require(t.peer != nil && (t.read == len(t.peer.data) || t.peer.closed && !t.peer.aborted) && t.read == t.peer.written, "%v reads an early EOF, at %d", t, t.read)
	default:
		t.checkError(err)
	}
	t.readErr = err
	w.record([]byte{byte(t.id), byte(t.read)})
	t.closeIfDone()
}

// checkError wants a cause that really happened.
func (t *tap) checkError(err error) {
	e, w := t.end, t.end.w
	switch {
	case t.closed:
	case e.ending != nil && errors.Is(err, e.ending.Err):
		w.Counts["streams cut off"]++
	case errors.Is(err, core.ErrNotSent):
		w.Counts["streams refused"]++
		w.require(errors.Is(err, core.ErrLimit) || !e.peer().TakesStreams(), "%v is refused for no reason: %v", t, err)
	default:
		w.require(t.peer != nil && t.peer.closed && errors.Is(err, core.ErrAborted) == t.peer.aborted, "%v fails for no reason: %v", t, err)
	}
}

func (t *tap) closeIfDone() {
	if t.readErr != nil && (t.wroteAll || t.writeErr != nil) {
		t.close(nil)
	}
}

func (t *tap) close(cause error) {
	if !t.closed {
		t.closed, t.aborted, t.gaveUp = true, cause != nil, t.readErr == nil
		t.s.Close(cause)
	}
}

func (w *world) streamsDrained() string {
	for _, t := range w.taps {
		if t.readErr == nil || !t.closed {
			return fmt.Sprintf("%v has written %d of %d bytes, and read %d", t, t.written, len(t.data), t.read)
		}
	}
	return ""
}

// checkStreams runs last.
func (w *world) checkStreams() {
	for _, t := range w.taps {
		w.require(t.peer == nil || !errors.Is(t.readErr, core.ErrNotSent), "%v is reported as not sent, and was accepted", t)
		if reader := t.peer; reader != nil && !t.aborted && t.end.ending.Loss == nil && reader.read < t.written {
			w.require(reader.gaveUp, "%v ends without reporting that %v lost bytes", t.end, t)
		}
	}
}

// stalledStream has nobody read one stream. It takes one window, and holds up nothing.
func (w *world) stalledStream() {
	s := w.newStage(func(set *settings) { set.cfg.MaxStreams, set.cfg.StreamMemory = 2, 1<<20 })
	e := s.connect(role{}, role{serve: replyWith(10)})
	stalled, other := e.openStream(), e.openStream()
	stalled.stalled, stalled.data = true, streamBytes[:maxStreamSize]
	w.within(200*w.trip(), "the other stream", func() bool { return other.closed && stalled.written >= wire.StreamWindow })
	w.answered(12*w.trip(), "a call", e.calls(1, pick(w, 10, 2000)))
	w.require(stalled.written == wire.StreamWindow, "a stream that nobody reads takes %d bytes", stalled.written)
	w.within(200*w.trip(), "accepting", func() bool { return stalled.peer != nil })
	stalled.stalled, stalled.peer.stalled = false, false
	w.within(200*w.trip(), "the stalled stream", func() bool { return stalled.closed })
	w.require(stalled.wroteAll && other.wroteAll, "a stream fails")
}
