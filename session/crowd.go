package session

import (
	"fmt"

	"github.com/goxio/goxio/internal/core"
)

// A session takes its windows at its first frame, so strangers that stall in setup could
// take them all. When those run short and many are in setup, each newcomer ends the oldest.
const manySetups = 256

func (t *table) enterSetup(s *machine) {
	scarce := t.lanes.Windows.Scarce()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setups.Push(&s.identity.inSetup, s)
	if n := t.setups.Len(); n > manySetups && scarce {
		oldest := t.setups.First()
		t.setups.Remove(&oldest.identity.inSetup)
		t.cfg.Host.Go(func() { oldest.giveWay(n) })
	}
}

func (t *table) leaveSetup(s *machine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.identity.inSetup.Listed() {
		t.setups.Remove(&s.identity.inSetup)
	}
}

func (s *machine) giveWay(setups int) {
	defer s.lock().UnlockAndFlush()
	if !s.identity.established {
		s.fail(fmt.Errorf("%w: %d sessions in setup", core.ErrLimit, setups))
	}
}
