package lane

import "github.com/goxio/goxio/internal/engine"

// Status is a copy of one lane's state, in both directions.
type Status struct {
	Numbered, Sent, Acknowledged uint64
	Credit                       int64
	Arrived, Received, Started   uint64
	Window, Held                 int64

	// The stamps of the oldest message in each condition, or zero.
	Unsent, Unacknowledged, Unstarted, Unreleased, Unfinished engine.Stamp
}

// Status returns that of a lane.
func (p *Pair) Status(lane int) Status {
	out, in := &p.out[lane], &p.in[lane]
	s := Status{
		Numbered: out.ring.Last(), Sent: out.highest, Acknowledged: min(out.ring.First()-1, out.highest), Credit: max(out.limit-out.spent, 0),
		Arrived: in.pending.Last(), Received: in.complete(), Started: in.pending.Last(), Window: in.window, Held: in.taken,
	}
	if out.ring.Has(out.highest + 1) {
		s.Unsent = out.message(out.highest + 1).Since
	}
	if first := out.ring.First(); first <= out.highest {
		s.Unacknowledged = out.message(first).Since
	}
	for m := range in.held.All() {
		if !m.Started() {
			s.Unstarted, s.Started = s.Unstarted.Older(m.Since), min(s.Started, m.Seq-1)
			continue
		}
		if s.Unreleased = s.Unreleased.Older(m.Since); !m.Finished() {
			s.Unfinished = s.Unfinished.Older(m.Since)
		}
	}
	return s
}

// ReceiverWait says what holds up a lane's arrivals, apart from what the inbox knows; or nothing.
func (p *Pair) ReceiverWait(lane int) string {
	switch l := &p.in[lane]; {
	case l.awaited > 0:
		return "granted data from the peer"
	case l.withheld != nil:
		return waitCallback.Text
	case l.full():
		return waitRelease.Text
	}
	return ""
}

// SenderWait says what holds up a lane's departures, or nothing.
func (p *Pair) SenderWait(lane int) string {
	l := &p.out[lane]
	unsent := l.next <= l.ring.Last() || lane == Requests && p.nextQueued() != nil
	switch {
	case unsent && l.spent >= l.limit:
		return waitCredit.Text
	case unsent || l.due.Len() > 0 || l.oldestIsPulled():
		return "the link to take more"
	case l.awaitsGrant():
		return waitGrant.Text
	}
	return ""
}
