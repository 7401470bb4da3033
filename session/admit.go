package session

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/mempool"
)

// Admission is strictly in order. A later message that held the throttle while an earlier
// one waited for it could never start, and so never let go.

// waits has what the next message to be admitted is queued for.
type waits struct {
	throttle, reserve, promises         *budget.Budget
	forThrottle, forReserve, forPromise budget.Waiter
	alloc                               *allocation
}

type allocation struct {
	cancel func()
	buffer *mempool.Buffer
}

func (s *machine) waitsOf(l *receiver) *waits {
	if l.waits == nil {
		resume := func() {
			s.mu.Lock()
			defer s.unlock()
			s.progress()
		}
		wake := func() { s.cfg.Host.Go(resume) }
		l.waits = &waits{forThrottle: budget.Waiter{Wake: wake}, forReserve: budget.Waiter{Wake: wake}, forPromise: budget.Waiter{Wake: wake}}
	}
	return l.waits
}

func (l *receiver) stopWaiting() {
	w := l.waits
	if w == nil {
		return
	}
	if w.throttle != nil {
		w.throttle.Cancel(&w.forThrottle)
	}
	if w.reserve != nil {
		w.reserve.Cancel(&w.forReserve)
	}
	if w.promises != nil {
		w.promises.Cancel(&w.forPromise)
	}
	if w.alloc != nil {
		if w.alloc.cancel(); w.alloc.buffer != nil {
			w.alloc.buffer.Release()
		}
	}
	w.throttle, w.reserve, w.promises, w.alloc = nil, nil, nil, nil
}

func (s *machine) Admit() {
	s.mu.Lock()
	defer s.unlock()
	s.opts.Hold = false
	s.progress()
}

func (s *machine) SetThrottle(t *core.Throttle) {
	s.mu.Lock()
	defer s.unlock()
	s.in[requests].stopWaiting()
	s.opts.Throttle = t
	s.progress()
}

func (s *machine) admit(lane int) {
	l := &s.in[lane]
	var throttle *core.Throttle
	if lane == requests {
		if throttle = s.opts.Throttle; s.opts.Hold {
			return
		}
	}
	for ; l.admitted < l.queue.Last(); l.admitted++ {
		in := *l.queue.At(l.admitted + 1)
		if in.void {
			continue
		}
		if throttle != nil && in.throttle == nil {
			w := s.waitsOf(l)
			if w.throttle = &throttle.Budget; !w.throttle.Request(&w.forThrottle, int64(in.size)) {
				return
			}
			in.throttle, in.extras, w.throttle = w.throttle, true, nil
		}
		if (in.announced || in.loan != nil) && !s.admitLarge(lane, in, throttle) {
			return
		}
	}
}

func (s *machine) admitLarge(lane int, in *incoming, throttle *core.Throttle) bool {
	l, reserve := &s.in[lane], s.table.replyReserve
	if lane == replies {
		if c := s.callFor(in); c == nil || c.abandoned {
			s.voidIncoming(l, in) // the ack tells the peer to forget it
			return true
		}
	} else if reserve = nil; throttle != nil {
		reserve = &throttle.Reserve
	}
	if in.throttle == nil && !in.counted {
		if l.large.MaxBytes = s.cfg.MaxHeld; !l.large.Admits(int64(in.size)) {
			return false
		}
		l.large.Count++
		l.large.Bytes += int64(in.size)
		in.counted = true
	}
	if s.opts.Place && !in.asked {
		s.placing = true
		return false
	}
	buffer, padding := in.chosen, 0
	if in.chosen = nil; buffer == nil {
		if in.loan != nil && !in.untrusted && (!s.opts.Align || aligned(in.loan.Bytes())) {
			return true
		}
		if reserve == nil && !s.promise(l, in) {
			return false
		}
		size := in.size
		if s.opts.Align {
			padding = -(size - in.segmentSize(len(in.Data)-1)) & (pageSize - 1)
			size = max(padding+size, pageSize) // a smaller buffer is not aligned
		}
		if buffer = s.allocate(l, size, reserve); buffer == nil {
			return false
		}
	}
	if in.loan != nil {
		in.copyLoan(buffer, padding)
	} else {
		s.grant(l, in, buffer, padding)
	}
	return true
}

// hugeMessage is the size beyond which a request needs a promise.
const hugeMessage = 64 << 20

// promise keeps huge requests that have yet to arrive to half the pool, so that peers that
// announce them and send nothing hold up no smaller one. A throttle, if any, does that instead.
func (s *machine) promise(l *receiver, in *incoming) bool {
	if in.announced && in.size > hugeMessage && !in.promised {
		w := s.waitsOf(l)
		if w.promises = s.table.promises; !w.promises.Request(&w.forPromise, int64(in.size)) {
			return false
		}
		in.promised, w.promises = true, nil
	}
	return true
}

func aligned(p []byte) bool { return uintptr(unsafe.Pointer(unsafe.SliceData(p)))%pageSize == 0 }

// allocate returns nil if it must wait, for the pool or for the reserve, whichever comes first.
func (s *machine) allocate(l *receiver, n int, reserve *budget.Budget) (buffer *mempool.Buffer) {
	if l.waits == nil || l.waits.alloc == nil {
		if buffer, _ = s.cfg.Pool.TryGet(n); buffer != nil {
			return buffer
		}
	}
	w := s.waitsOf(l)
	if w.alloc != nil {
		buffer, w.alloc.buffer = w.alloc.buffer, nil
	}
	if buffer == nil && reserve != nil {
		if w.reserve = reserve; reserve.Request(&w.forReserve, 0) {
			// From this size on, Go aligns every allocation to a page.
			memory := make([]byte, n, max(n, 2<<maxScratchShift))
			buffer = mempool.Wrap(memory, func() { reserve.Release(0) })
		}
	}
	if buffer != nil {
		l.stopWaiting()
	} else if w.alloc == nil {
		s.awaitPool(w, n)
	}
	return buffer
}

func (s *machine) awaitPool(w *waits, n int) {
	alloc := new(allocation)
	w.alloc = alloc
	alloc.cancel = s.cfg.Host.Alloc(n, func(buffer *mempool.Buffer, err error) {
		s.mu.Lock()
		defer s.unlock()
		switch {
		case w.alloc == alloc && err == nil:
			alloc.buffer = buffer
			s.progress()
		case w.alloc == alloc && !errors.Is(err, mempool.ErrExhausted):
			s.fail(fmt.Errorf("receiving %d bytes: %w", n, err))
		case err == nil:
			buffer.Release()
		}
	})
}

// askWhere lets the owner choose a landing for each lane's next message. It unlocks meanwhile.
func (s *machine) askWhere() {
	s.placing = false
	for lane := range s.in {
		l := &s.in[lane]
		if l.admitted == l.queue.Last() {
			continue
		}
		in := *l.queue.At(l.admitted + 1)
		if !in.announced && in.loan == nil || in.asked || in.throttle == nil && !in.counted {
			continue
		}
		in.refs++
		header, size := in.Header, in.size
		s.unlock()
		buffer := s.owner.Place(header, size)
		s.mu.Lock()
		if in.asked = true; buffer != nil && in.void {
			buffer.Release()
		} else {
			in.chosen = buffer
		}
		in.release()
	}
}
