package session

import (
	"errors"

	"github.com/goxio/goxio/internal/core"
)

// report adds to the table's totals what is new since the last report, so that they never fall.
func (s *machine) report() {
	now, t := s.lanes.Traffic, s.table
	now.Reconnects = s.outage.Reconnects()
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
	case !s.identity.established && s.route == nil:
		t.totals.Refused.Add(s.ended(), s.conns.remote)
	case s.ending.Orderly || errors.Is(s.ended(), core.ErrClosed):
		t.totals.Closed++
	default:
		t.totals.Failed.Add(s.ended(), s.conns.remote)
	}
}

func (t *table) Totals() core.Totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.totals
}
