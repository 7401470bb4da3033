package session

import (
	"errors"

	"github.com/goxio/goxio/internal/core"
)

func (s *machine) traffic() core.Traffic {
	return core.Traffic{
		MessagesOut: s.out[requests].ring.Last() + s.out[replies].ring.Last(),
		MessagesIn:  s.in[requests].queue.First() + s.in[replies].queue.First() - 2,
		BytesOut:    s.bytesOut, BytesIn: s.bytesIn, Reconnects: s.reconnects,
	}
}

// report adds to the table's totals what is new since the last report, so that they never fall.
func (s *machine) report() {
	now, t := s.traffic(), s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	sum, old := &t.totals.Traffic, &s.reported
	sum.MessagesOut += now.MessagesOut - old.MessagesOut
	sum.MessagesIn += now.MessagesIn - old.MessagesIn
	sum.BytesOut += now.BytesOut - old.BytesOut
	sum.BytesIn += now.BytesIn - old.BytesIn
	sum.Reconnects += now.Reconnects - old.Reconnects
	s.reported = now
}

// reportFate is the last report.
func (s *machine) reportFate() {
	s.report()
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !s.established && s.dial == nil:
		t.totals.Refused.Add(s.ended, s.remote)
	case s.ending.Orderly || errors.Is(s.ended, core.ErrClosed):
		t.totals.Closed++
	default:
		t.totals.Failed.Add(s.ended, s.remote)
	}
}

func (t *table) Totals() core.Totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.totals
}
