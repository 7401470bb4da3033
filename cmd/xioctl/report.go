package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/trace"
)

// A report lays out a status as tables.
type report struct {
	w       io.Writer
	now     *inspect.Response
	rows    int
	earlier map[string]inspect.Traffic // by endpoint id, or that and a session's; nil unless watching
	seconds float64                    // since then
}

func newReport(w io.Writer, now, before *inspect.Response, rows int) *report {
	r := &report{w: w, now: now, rows: rows}
	if before != nil && now.Time.After(before.Time) {
		r.earlier, r.seconds = map[string]inspect.Traffic{}, now.Time.Sub(before.Time).Seconds()
		for _, e := range before.Endpoints {
			r.earlier[e.ID] = e.Traffic
			for _, s := range e.Sessions {
				r.earlier[e.ID+s.ID] = s.Traffic
			}
		}
	}
	return r
}

func (r *report) write(peer string) {
	when := r.now.Time.Local().Format(time.DateTime)
	if peer != "" {
		when += ", peer " + peer
	}
	if len(r.now.Problems) == 0 {
		say(r.w, "process %d at %s: nothing is stuck", r.now.PID, when)
	} else {
		say(r.w, "process %d at %s:", r.now.PID, when)
	}
	problems := newList(r, r.now.Problems)
	for _, problem := range problems.shown {
		say(r.w, "  ! %s", problem)
	}
	problems.finish()
	for _, e := range r.now.Endpoints {
		r.endpoint(&e)
	}
	for _, m := range r.now.Messengers {
		r.messenger(&m)
	}
}

// A list is as much of a slice as a table has rows for.
type list[T any] struct {
	w      io.Writer
	shown  []T
	hidden int
}

func newList[T any](r *report, all []T) list[T] {
	n := min(len(all), cmp.Or(r.rows, len(all)))
	return list[T]{r.w, all[:n], len(all) - n}
}

func (l list[T]) finish() {
	if l.hidden > 0 {
		say(l.w, "... and %d more (see --rows and --peer)", l.hidden)
	}
}

// first sorts the rows for which pick is true to the top.
func first[T any](rows []T, pick func(*T) bool) []T {
	top := slices.DeleteFunc(slices.Clone(rows), func(row T) bool { return !pick(&row) })
	return append(top, slices.DeleteFunc(slices.Clone(rows), func(row T) bool { return pick(&row) })...)
}

// traffic gives totals, or rates while watching.
func (r *report) traffic(key string, now inspect.Traffic) (out, in string) {
	old := r.earlier[key]
	describe := func(messages, bytes uint64) string {
		if r.earlier == nil {
			return fmt.Sprintf("%d (%s)", messages, inspect.Size(bytes))
		}
		return fmt.Sprintf("%.0f/s (%s/s)", float64(messages)/r.seconds, inspect.Size(float64(bytes)/r.seconds))
	}
	return describe(now.MessagesOut-old.MessagesOut, now.BytesOut-old.BytesOut), describe(now.MessagesIn-old.MessagesIn, now.BytesIn-old.BytesIn)
}

// aged adds an age to an amount, unless it is too small to be known.
func aged(amount any, age time.Duration) string {
	if age < time.Second {
		return fmt.Sprint(amount)
	}
	return fmt.Sprintf("%v (%v)", amount, age.Truncate(time.Second))
}

func span(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return inspect.Span(d)
}

func (r *report) endpoint(e *inspect.Endpoint) {
	fmt.Fprintln(r.w)
	say(r.w, "endpoint %s", strings.TrimSpace(trace.Short(e.ID)+" "+e.Name))
	out, in := r.traffic(e.ID, e.Traffic)
	say(r.w, "  messages: out %s, in %s; reconnects: %d", out, in, e.Reconnects)
	say(r.w, "  pool: %s of %s used; unreleased buffers: %s", inspect.Size(e.Pool.InUse), inspect.Size(e.Pool.Limit), aged(e.Pool.Buffers, e.Pool.OldestHeld))
	if e.LogLevel != "" {
		say(r.w, "  log level: %s, for %s", e.LogLevel, cmp.Or(strings.Join(e.LogPeers, ", "), "all peers"))
	}
	for i, f := range []inspect.Failures{e.LinksRefused, e.SessionsRefused, e.SessionsFailed} {
		if f.Count > 0 {
			say(r.w, "  %s: %d, last %s", [...]string{"links refused", "sessions refused", "sessions failed"}[i], f.Count, f.Last)
		}
	}
	t := newTable("LISTENER", "STATE", "FOR", "ACCEPTED", "FAILURES", "LAST ERROR")
	for _, l := range e.Listeners {
		t.add(l.URI, either(l.Failing, "FAILING", "LISTENING"), span(l.InState), l.Accepted, l.Failures.Count, l.Failures.Last)
	}
	t.write(r.w)

	t = newTable("LINK", "STATE", "FOR", "PEER", "SESSIONS", "ROUND TRIP", "SILENT")
	links := newList(r, first(e.Links, func(l *inspect.Link) bool { return l.Sessions > 0 }))
	for _, l := range links.shown {
		t.add(trace.Short(l.ID), l.State, span(l.InState), either(l.Dialled, "to ", "from ")+l.Remote, l.Sessions, span(l.RoundTrip), span(l.Silent))
	}
	t.write(r.w)
	links.finish()
	r.sessions(e)
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (r *report) sessions(e *inspect.Endpoint) {
	states := newTable("SESSION", "STATE", "FOR", "PEER", "LINK", "OUT", "IN", "CALLS", "HANDLERS", "RECONNECTS", "WAITING FOR")
	queues := newTable("SESSION", "LANE", "NEXT", "ACKED", "RECEIVED", "SEND", "REPLAY", "RECEIVE", "CREDIT", "WINDOW", "UNRELEASED", "THROTTLE")
	paths := newTable("SESSION", "PATH", "USE", "WHY")
	stripes := newTable("SESSION", "STRIPE", "STATE", "SHARE", "OUT", "IN", "LOSSES", "LAST ERROR")
	faults := newTable("SESSION", "FAULT", "ERROR")
	sessions := newList(r, first(e.Sessions, func(s *inspect.Session) bool { return s.WaitingFor != "" && s.ID != "" }))
	for _, s := range sessions.shown {
		id := trace.Short(s.ID)
		out, in := r.traffic(e.ID+s.ID, s.Traffic)
		waitingFor, _, _ := strings.Cut(s.WaitingFor, ":") // the cause is among the faults
		states.add(id, s.State, span(s.InState), s.Remote, trace.Short(s.Link), out, in,
			aged(s.Calls, s.OldestCall), aged(max(s.Handlers, s.Unanswered), s.OldestUnfinished), s.Reconnects, waitingFor)
		for i, l := range []inspect.Lane{s.Requests, s.Replies} {
			queues.add(id, either(i == 0, "requests", "replies"), l.Next, l.Acknowledged, l.Received,
				aged(l.Send.Length, l.Send.Oldest), aged(l.Replay.Length, l.Replay.Oldest), aged(l.Receive.Length, l.Receive.Oldest),
				inspect.Size(l.Credit), inspect.Size(l.Window), aged(inspect.Size(l.Held+l.LargeHeld), l.OldestHeld),
				either(i == 0 && s.Throttle != inspect.Throttle{}, s.Throttle.String(), ""))
		}
		for _, p := range s.Paths {
			why := strings.TrimPrefix(p.Failures.Last, p.URI+": ")
			paths.add(id, p.URI, either(p.InUse, "in use", either(why == "", "spare", "not usable")), either(p.InUse, s.PathReason, why))
		}
		addStripes(stripes, id, s.Stripes)
		addFaults(faults, id, s.FirstError, s.LastError)
	}
	states.write(r.w)
	sessions.finish()
	queues.write(r.w)
	paths.write(r.w)
	stripes.write(r.w)
	faults.write(r.w)
}

func addStripes(t *table, id string, stripes []inspect.Stripe) {
	var total uint64
	for _, s := range stripes {
		total += s.BytesOut + s.BytesIn
	}
	for i, s := range stripes {
		share := fmt.Sprintf("%.0f%%", 100*float64(s.BytesOut+s.BytesIn)/float64(max(total, 1)))
		t.add(id, s.Remote, either(i == 0, "in use", either(s.Up, "up", "down")), share,
			inspect.Size(int64(s.BytesOut)), inspect.Size(int64(s.BytesIn)), s.Losses.Count, s.Losses.Last)
	}
}

func addFaults(t *table, id, first, last string) {
	if first != "" && first != last {
		t.add(id, "first", first)
	}
	if last != "" {
		t.add(id, "last", last)
	}
}

func (r *report) messenger(m *inspect.Messenger) {
	fmt.Fprintln(r.w)
	say(r.w, "messenger %s on endpoint %s, bound to %s", m.Name, trace.Short(m.Endpoint), cmp.Or(strings.Join(m.Bound, ", "), "nothing"))
	t := newTable("THROTTLE", "HOLDS", "WAITING")
	for _, throttle := range m.Throttles {
		t.add(throttle.PeerType, throttle, throttle.Waiting)
	}
	t.write(r.w)

	t = newTable("CONN", "PEER", "STATE", "FOR", "ADDRESS", "SESSION", "SENT", "ACKED", "RECEIVED", "QUEUED", "CALLS", "UNDISPATCHED", "RECONNECTS", "WAITING FOR")
	faults := newTable("CONN", "FAULT", "ERROR")
	conns := newList(r, first(m.Conns, func(c *inspect.Conn) bool { return c.WaitingFor != "" }))
	for _, c := range conns.shown {
		waitingFor, _, _ := strings.Cut(c.WaitingFor, ":")
		t.add(trace.Short(c.ID), c.Peer, either(c.Up, "UP", "DOWN"), span(c.InState), c.Remote, trace.Short(c.Session),
			c.Sent, c.Acknowledged, c.Received, aged(c.Queued, c.OldestQueued), c.Calls, aged(c.Undispatched, c.OldestUndispatched),
			c.Reconnects, waitingFor)
		addFaults(faults, trace.Short(c.ID), c.FirstError, c.LastError)
	}
	t.write(r.w)
	conns.finish()
	faults.write(r.w)
}
