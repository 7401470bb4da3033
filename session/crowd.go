package session

import (
	"fmt"

	"github.com/goxio/goxio/internal/core"
)

// A session takes its windows at its first frame, so strangers that stall in setup could
// take them all. When those run short and many are in setup, each newcomer ends the oldest.
const manySetups = 256

func (t *table) enterSetup(s *machine) {
	usage := t.standing.Usage()
	t.mu.Lock()
	defer t.mu.Unlock()
	s.inSetup = t.setups.PushBack(s)
	if n := t.setups.Len(); n > manySetups && usage.Bytes > usage.MaxBytes/4*3 {
		oldest := t.setups.Remove(t.setups.Front()).(*machine)
		t.cfg.Host.Go(func() { oldest.giveWay(n) })
	}
}

func (t *table) leaveSetup(s *machine) {
	if s.inSetup != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.setups.Remove(s.inSetup) // does nothing if it has given way
		s.inSetup = nil
	}
}

func (s *machine) giveWay(setups int) {
	s.mu.Lock()
	defer s.unlock()
	if !s.established {
		s.fail(fmt.Errorf("%w: %d sessions in setup", core.ErrLimit, setups))
	}
}
