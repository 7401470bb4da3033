package conformance

import (
	"cmp"
	"math"
	"net"
	"sync/atomic"

	"github.com/goxio/goxio/internal/transport"
)

type faultyHandle struct {
	transport.Handle
	faults  *faults
	dialled string
	failure transport.Failure
	ended   chan struct{}
	one     [1]transport.Piece // the writer's
}

func (h *faultyHandle) Info() transport.Info {
	info := h.Handle.Info()
	info.Intact = info.Intact && !h.faults.fragile.Load()
	return info
}

// limit returns the most bytes that may move before countdown runs out.
func (h *faultyHandle) limit(countdown *atomic.Int64) int {
	return int(min(cmp.Or(h.faults.maxIO.Load(), math.MaxInt32), cmp.Or(countdown.Load(), math.MaxInt32)))
}

// spend takes n from a countdown, and returns the index of the byte at which it ran out, or -1.
func spend(countdown *atomic.Int64, n int) int {
	for left := countdown.Load(); left > 0 && n > 0; left = countdown.Load() {
		if countdown.CompareAndSwap(left, max(left-int64(n), 0)) {
			if left <= int64(n) {
				return int(left) - 1
			}
			break
		}
	}
	return -1
}

func (h *faultyHandle) Read(direct, buf []byte) (int, error) {
	if err := h.failure.Err(); err != nil || h.faults.stalled.Load() {
		return 0, err
	}
	limit := h.limit(&h.faults.cutAfterReading)
	direct = direct[:min(len(direct), limit)]
	n, err := h.Handle.Read(direct, buf[:min(len(buf), limit-len(direct))])
	if i := spend(&h.faults.flipAfterReading, n); i >= len(direct) {
		buf[i-len(direct)] ^= 0x10
	} else if i >= 0 {
		direct[i] ^= 0x10
	}
	if spend(&h.faults.cutAfterReading, n) >= 0 {
		h.fail(errCut)
	}
	return n, h.cause(err)
}

func (h *faultyHandle) Write(pieces []transport.Piece) (int, error) {
	if err := h.failure.Err(); err != nil || h.faults.stalled.Load() {
		return 0, err
	}
	if h.faults.dropWrites.Load() {
		return len(pieces[0].Bytes), nil
	}
	if limit := min(h.limit(&h.faults.cutAfterWriting), h.limit(&h.faults.stallAfterWriting)); limit < math.MaxInt32 {
		h.one[0] = pieces[0]
		h.one[0].Bytes = pieces[0].Bytes[:min(len(pieces[0].Bytes), limit)]
		pieces = h.one[:]
	}
	h.faults.writes.Add(1)
	n, err := h.Handle.Write(pieces)
	if spend(&h.faults.stallAfterWriting, n) >= 0 {
		h.faults.stall()
	}
	if spend(&h.faults.cutAfterWriting, n) >= 0 {
		h.fail(errCut)
		return 0, errCut
	}
	return n, h.cause(err)
}

func (h *faultyHandle) WaitRead() error  { return h.wait(transport.Handle.WaitRead) }
func (h *faultyHandle) WaitWrite() error { return h.wait(transport.Handle.WaitWrite) }

func (h *faultyHandle) wait(inner func(transport.Handle) error) error {
	if h.failure.Err() == nil && !h.faults.stalled.Load() {
		// A black hole hides the peer's close too.
		if err := inner(h.Handle); !h.faults.stalled.Load() {
			return h.cause(err)
		}
	}
	select {
	case <-h.faults.whenHealed():
	case <-h.ended:
	}
	return h.failure.Err()
}

func (h *faultyHandle) cause(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(h.failure.Err(), err)
}

func (h *faultyHandle) fail(cause error) {
	if h.failure.Set(cause) {
		close(h.ended)
	}
}

func (h *faultyHandle) end(cause error) error {
	h.fail(cause)
	h.faults.mu.Lock()
	delete(h.faults.handles, h)
	h.faults.mu.Unlock()
	return h.Handle.Close()
}

func (h *faultyHandle) Close() error { return h.end(net.ErrClosed) }
