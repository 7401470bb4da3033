package stream

import (
	"cmp"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/transport"
)

const (
	// The input buffer starts small and doubles whenever one read fills it.
	minInput, maxInput = 2 << 10, 64 << 10
	maxOutput          = 64 << 10
	// lingerLimit bounds how long one direction may go on after the other has ended.
	lingerLimit = 250 * time.Millisecond
)

// A handle puts a bounded buffer and a pump between its caller and each direction of a
// blocking connection. mu is a leaf lock and is never held across a call to conn.
type handle struct {
	info transport.Info
	conn net.Conn

	mu            sync.Mutex
	inputChanged  sync.Cond
	outputChanged sync.Cond
	stateChanged  sync.Cond
	input         []byte // the unread part of the input pump's buffer
	output        []byte // taken by Write, and not yet by the output pump
	writeErr      error  // held back, so that the peer's last bytes can still be read
	err           error
	pumps         int
	closing       bool
}

func newHandle(scheme string, conn net.Conn) *handle {
	h := &handle{conn: conn, pumps: 2, info: transport.Info{
		Local:  transport.NetAddress(scheme, conn.LocalAddr()),
		Remote: transport.NetAddress(scheme, conn.RemoteAddr()),
	}}
	h.inputChanged.L, h.outputChanged.L, h.stateChanged.L = &h.mu, &h.mu, &h.mu
	go h.pumpInput()
	go h.pumpOutput()
	return h
}

func (h *handle) Info() transport.Info { return h.info }

func (h *handle) Read(direct, buf []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil || len(h.input) == 0 {
		return 0, h.err
	}
	n := copy(direct, h.input)
	n += copy(buf, h.input[n:])
	if h.input = h.input[n:]; len(h.input) == 0 {
		h.inputChanged.Broadcast()
	}
	return n, nil
}

func (h *handle) WaitRead() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.err == nil && len(h.input) == 0 {
		h.inputChanged.Wait()
	}
	return h.err
}

func (h *handle) Write(pieces []transport.Piece) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil {
		return 0, h.err
	}
	before := len(h.output)
	for _, piece := range pieces {
		h.output = append(h.output, piece.Bytes[:min(len(piece.Bytes), maxOutput-len(h.output))]...)
	}
	if len(h.output) > before {
		h.outputChanged.Broadcast()
	}
	return len(h.output) - before, nil
}

func (h *handle) WaitWrite() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.err == nil && len(h.output) == maxOutput {
		h.outputChanged.Wait()
	}
	return h.err
}

// Close lets the output pump finish, which then closes the connection.
func (h *handle) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closing {
		h.closing = true
		h.fail(net.ErrClosed)
		defer time.AfterFunc(lingerLimit, func() { h.conn.Close() }).Stop()
	}
	for h.pumps > 0 {
		h.stateChanged.Wait()
	}
	h.input, h.output = nil, nil
	return nil
}

func (h *handle) fail(cause error) {
	h.err = cmp.Or(h.err, cause)
	h.inputChanged.Broadcast()
	h.outputChanged.Broadcast()
	h.stateChanged.Broadcast()
}

// pumpInput goes on, discarding, while the handle closes: a peer that is stuck writing
// might never read our last bytes.
func (h *handle) pumpInput() {
	defer h.endPump()
	buf := make([]byte, minInput)
	for {
		n, err := h.conn.Read(buf)
		h.mu.Lock()
		h.input = buf[:n]
		h.inputChanged.Broadcast()
		for h.err == nil && len(h.input) > 0 {
			h.inputChanged.Wait()
		}
		if err != nil {
			h.fail(h.causeOf(err))
			h.mu.Unlock()
			return
		}
		h.mu.Unlock()
		if n == len(buf) && n < maxInput {
			buf = make([]byte, 2*n)
		}
	}
}

// causeOf sees through the deadline that a failed write sets.
func (h *handle) causeOf(readErr error) error {
	if errors.Is(readErr, os.ErrDeadlineExceeded) {
		return cmp.Or(h.writeErr, readErr)
	}
	return readErr
}

func (h *handle) pumpOutput() {
	defer h.endPump()
	defer h.conn.Close()
	var batch []byte
	for {
		if batch = h.nextBatch(batch); len(batch) == 0 {
			return
		}
		if _, err := h.conn.Write(batch); err != nil {
			h.awaitEndOfInput(err)
			return
		}
	}
}

// nextBatch swaps spare for the pending output. That is empty only once the handle has failed.
func (h *handle) nextBatch(spare []byte) (batch []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.err == nil && len(h.output) == 0 {
		h.outputChanged.Wait()
	}
	batch, h.output = h.output, spare[:0]
	h.outputChanged.Broadcast()
	return batch
}

func (h *handle) awaitEndOfInput(writeErr error) {
	h.mu.Lock()
	h.writeErr = writeErr
	h.mu.Unlock()
	unbounded := h.conn.SetReadDeadline(time.Now().Add(lingerLimit)) != nil
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.err == nil && !unbounded {
		h.stateChanged.Wait()
	}
	h.fail(writeErr)
}

func (h *handle) endPump() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pumps--
	h.stateChanged.Broadcast()
}
