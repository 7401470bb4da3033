package rdma

import (
	"sync"

	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/mempool"
)

// An ending calls back and then releases a buffer. Either may run the user's code.
type ending struct {
	done   func()
	buffer *mempool.Buffer
}

// A settler runs a handle's endings in order, once the group is unlocked.
type settler struct {
	group   *group
	endings ring.Ring[ending]
	busy    bool
	idle    sync.WaitGroup
	runFunc func() // run, made once
}

func newSettler(g *group) *settler {
	s := &settler{group: g}
	s.runFunc = s.run
	return s
}

func (s *settler) add(e ending) {
	s.endings.Push(e)
	if !s.busy {
		s.busy = true
		s.idle.Add(1)
		s.group.unsettled = append(s.group.unsettled, s)
	}
}

func (s *settler) run() {
	defer s.idle.Done()
	mu := &s.group.mu
	mu.Lock()
	defer mu.Unlock()
	for s.endings.Len() > 0 {
		e := s.endings.Pop()
		mu.Unlock()
		if e.done != nil {
			e.done()
		}
		if e.buffer != nil {
			e.buffer.Release()
		}
		mu.Lock()
	}
	s.busy = false
}
