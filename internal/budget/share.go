package budget

import "slices"

// A Share is one peer's part of a Budget. It waits for one place at a time, and never blocks.
// The budget's lock guards it.
type Share struct {
	budget *Budget
	wake   func()

	count, bytes, parked int64

	wanted          int64
	priority        uint16
	queued, granted bool
}

// NewShare returns a share that holds nothing. wake says that Request will now succeed. It
// runs inside whichever call made room, under that caller's locks, and must only signal.
func (b *Budget) NewShare(wake func()) *Share { return &Share{budget: b, wake: wake} }

// Request takes one place and n bytes, or else joins the queue. Call it again, with the same
// n, after the wake-up; or give up with Cancel.
func (s *Share) Request(n int64, priority uint16) (taken bool) {
	b := s.budget
	b.mu.Lock()
	switch {
	case s.granted:
		s.granted, taken = false, true
	case s.queued:
	case len(b.waiters) == 0 && b.admits(n):
		s.take(n)
		taken = true
	default:
		s.enqueue(n, priority)
		return b.serveAndUnlock(s)
	}
	b.mu.Unlock()
	return taken
}

// TrySpare takes one place and n bytes only if nobody waits, and half the budget stays free; or
// one place, if the need is pressing. It is for work that cannot start yet, which so never
// stops work that can.
func (s *Share) TrySpare(n int64, pressing bool) bool {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	u := &b.usage
	count, bytes := u.MaxCount/2, u.MaxBytes/2
	if pressing {
		count, bytes = u.MaxCount-1, u.MaxBytes
	}
	spare := len(b.waiters) == 0 && (u.MaxCount == 0 || u.Count < count) && (u.MaxBytes == 0 || n <= bytes-u.Bytes)
	if spare {
		s.take(n)
	}
	return spare
}

// Renew is Release and Request in one step, for a place without bytes: the share queues
// before its place goes to whoever is next.
func (s *Share) Renew(priority uint16) (taken bool) {
	b := s.budget
	if !b.contended.Load() {
		return true
	}
	b.mu.Lock()
	if taken = s.granted; taken {
		s.granted = false
	} else if !s.queued {
		s.enqueue(0, priority)
	}
	s.giveBack(0)
	return b.serveAndUnlock(s) || taken
}

// Cancel leaves the queue, and gives back whatever was set aside.
func (s *Share) Cancel() {
	b := s.budget
	b.mu.Lock()
	if s.granted {
		s.granted = false
		s.giveBack(s.wanted)
	} else if s.queued {
		i := slices.Index(b.waiters, s)
		if b.waiters, s.queued = slices.Delete(b.waiters, i, i+1), false; s.count == 0 {
			b.shares--
		}
	}
	b.serveAndUnlock(nil)
}

// Release gives back one place and n bytes.
func (s *Share) Release(n int64) {
	s.budget.mu.Lock()
	s.giveBack(n)
	s.budget.serveAndUnlock(nil)
}

// Park says how many of the share's places will not come free by themselves. Somebody who
// needs the whole budget does not wait for those.
func (s *Share) Park(places int64) {
	s.budget.mu.Lock()
	s.budget.parked += places - s.parked
	s.parked = places
	s.budget.serveAndUnlock(nil)
}

func (s *Share) enqueue(n int64, priority uint16) {
	b := s.budget
	if s.count == 0 {
		b.shares++
	}
	s.wanted, s.priority, s.queued = n, priority, true
	i := len(b.waiters)
	for i > 0 && b.waiters[i-1].priority < priority {
		i--
	}
	b.waiters = slices.Insert(b.waiters, i, s)
	b.contended.Store(true)
}

func (s *Share) take(n int64) {
	if s.count == 0 && !s.queued {
		s.budget.shares++
	}
	s.count, s.bytes = s.count+1, s.bytes+n
	s.budget.usage.Add(1, n)
}

func (s *Share) giveBack(n int64) {
	s.budget.giveBack(n)
	if s.count, s.bytes = s.count-1, s.bytes-n; s.count == 0 && !s.queued {
		s.budget.shares--
	}
}

// hasItsPart reports whether s holds as much as all could, if the budget were divided evenly.
func (s *Share) hasItsPart() bool {
	u, shares := &s.budget.usage, s.budget.shares
	return s.count > 0 && (u.MaxCount > 0 && s.count >= u.MaxCount/shares || u.MaxBytes > 0 && s.bytes >= u.MaxBytes/shares)
}
