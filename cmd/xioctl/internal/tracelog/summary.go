package tracelog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/internal/trace"
)

// A Summary tells what became of each end of each session, and of what endpoints did outside sessions.
type Summary struct {
	stories  map[place]*story
	order    []*story
	sessions map[place]string // the latest of each messenger connection
	lastSeen map[string]time.Time
}

// A place is an id at one endpoint. The endpoint itself has no id there.
type place struct{ endpoint, id string }

type story struct {
	place
	who, peer, remote string
	chosen            bool
	end, fault        *trace.Line
	faults            int
	longest           wait
	open              map[string]*wait // by what is waited for
}

type wait struct {
	what, setting string
	since         time.Time
	length        time.Duration
	waiters       int // whose wait is not over
}

// endings has the events that end a session, and how to tell of them.
var endings = map[string]string{
	"session closed": "closed", "session failed": "failed",
	"msgr2 session reset": "reset", "conn reset by peer": "reset by the peer", "conn ended": "its connection ended",
}

// quietFaults are logged below warn when they repeat, or when the session carries on.
var quietFaults = []string{"link lost", "path failed", "conn down", "peer rejected"}

// Add takes lines in the order of their times. Only the sessions of chosen ones are told of.
func (s *Summary) Add(l *trace.Line, chosen bool) {
	st := s.storyOf(l)
	s.lastSeen[st.endpoint] = l.Time
	st.chosen = st.chosen || chosen
	st.who, st.peer, st.remote = cmp.Or(st.who, l.Who()), cmp.Or(l.Get("peer"), st.peer), cmp.Or(l.Get("remote"), st.remote, l.Get("path"))
	switch l.Event {
	case "waiting", "still waiting", "wait over":
		st.addWait(l)
		return
	}
	if endings[l.Event] != "" && st.end == nil && st.id != "" {
		st.end = new(*l)
	}
	if l.Level >= zapcore.WarnLevel || slices.Contains(quietFaults, l.Event) && st.end == nil {
		if st.faults++; st.fault == nil {
			st.fault = new(*l)
		}
	}
}

func (s *Summary) storyOf(l *trace.Line) *story {
	if s.stories == nil {
		s.stories, s.sessions, s.lastSeen = map[place]*story{}, map[place]string{}, map[string]time.Time{}
	}
	at := place{l.Get("endpoint"), sessionOf(l)}
	if conn := (place{at.endpoint, l.Get("conn")}); conn.id != "" {
		at.id = cmp.Or(at.id, s.sessions[conn])
		s.sessions[conn] = at.id
	}
	if s.stories[at] == nil {
		s.stories[at] = &story{place: at, open: map[string]*wait{}}
		s.order = append(s.order, s.stories[at])
	}
	return s.stories[at]
}

// addWait manages with any of a wait's lines missing: a log may begin late, or be at level warn.
func (st *story) addWait(l *trace.Line) {
	what := l.Get("for")
	waited, _ := time.ParseDuration(l.Get("waited"))
	w := st.open[what]
	if w == nil {
		w = &wait{what: what, since: l.Time.Add(-waited)}
		st.open[what] = w
	}
	w.setting = cmp.Or(l.Get("setting"), w.setting)
	switch l.Event {
	case "waiting":
		w.waiters++
	case "still waiting":
		w.length = max(w.length, waited)
	default:
		if waited >= st.longest.length {
			st.longest = wait{what: what, setting: w.setting, since: l.Time.Add(-waited), length: waited}
		}
		if w.waiters--; w.waiters <= 0 {
			delete(st.open, what)
		} else { // any of the others may have begun just now
			w.since, w.length = l.Time, 0
		}
	}
}

// Lines returns the summary. Its text is the logs', and not yet printable.
func (s *Summary) Lines() (lines []string) {
	stories := slices.Clone(s.order)
	first := map[string]int{"": len(stories)} // endpoints last, and the two ends of a session together
	for i, st := range stories {
		if _, seen := first[st.id]; !seen {
			first[st.id] = i
		}
	}
	slices.SortStableFunc(stories, func(a, b *story) int { return cmp.Compare(first[a.id], first[b.id]) })
	for _, st := range stories {
		waits := st.waits(s.lastSeen[st.endpoint])
		if st.chosen && (st.id != "" || st.fault != nil || len(waits) > 0) {
			lines = append(lines, st.tell(waits)...)
		}
	}
	return lines
}

// waits returns the longest wait, and after it any others that never ended.
func (st *story) waits(until time.Time) (waits []wait) {
	if st.end != nil {
		until = st.end.Time
	}
	for _, what := range slices.Sorted(maps.Keys(st.open)) {
		w := *st.open[what]
		if w.waiters > 0 { // the log is at level trace, and would show its end
			w.length = max(w.length, until.Sub(w.since))
		}
		w.waiters = 1
		waits = append(waits, w)
	}
	slices.SortStableFunc(waits, func(a, b wait) int { return cmp.Compare(b.length, a.length) })
	if st.longest.what != "" && (len(waits) == 0 || st.longest.length > waits[0].length) {
		waits = slices.Insert(waits, 0, st.longest)
	}
	return waits
}

func (st *story) tell(waits []wait) []string {
	who := strings.TrimSpace(st.who + " " + trace.Short(st.endpoint))
	lines := []string{"endpoint " + who + ", outside its sessions"}
	add := func(label, text string) { lines = append(lines, fmt.Sprintf("  %-13s %s", label, text)) }
	if st.id != "" {
		lines[0] = "session " + trace.Short(st.id) + " at " + who
		if peer := strings.TrimSpace(st.peer + " " + st.remote); peer != "" {
			lines[0] += ", with " + peer
		}
		if st.end == nil {
			add("end", "not in the logs")
		} else {
			add("end", describe(st.end, endings[st.end.Event]))
		}
	}
	switch st.faults {
	case 0:
		add("first fault", "none")
	case 1:
		add("first fault", describe(st.fault, st.fault.Event))
	default:
		add("first fault", fmt.Sprintf("%s (the first of %d)", describe(st.fault, st.fault.Event), st.faults))
	}
	if len(waits) == 0 {
		add("longest wait", "none")
	}
	for i, w := range waits {
		add([]string{"longest wait", "other wait"}[min(i, 1)], w.String())
	}
	return lines
}

func clock(t time.Time) string { return t.Local().Format("15:04:05.000") }

func describe(l *trace.Line, what string) string {
	if cause := l.Get("error"); strings.HasPrefix(cause, what) {
		what = cause
	} else if cause != "" {
		what += ": " + cause
	}
	return clock(l.Time) + " " + what
}

func (w wait) String() string {
	precision := time.Microsecond
	if w.length >= time.Second {
		precision = time.Millisecond
	}
	format := "%s waited %v for %s"
	if w.waiters > 0 {
		format = "%s waited at least %v for %s, and the logs show no end to it"
	}
	text := fmt.Sprintf(format, clock(w.since), w.length.Round(precision), w.what)
	if w.setting != "" {
		text += "; see " + w.setting
	}
	return text
}
