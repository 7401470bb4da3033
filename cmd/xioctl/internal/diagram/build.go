package diagram

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/goxio/goxio/internal/trace"
)

// Options choose the rows of a diagram.
type Options struct {
	Session    string // an id, or its start
	All        bool
	Skip, Rows int
}

// A Diagram has only printable text.
type Diagram struct {
	Lifelines []string
	Rows      []Row
	Remarks   []string
}

// A Row is an arrow, or a note on one lifeline.
type Row struct {
	At       time.Duration // since the first row
	From, To int           // equal for a note
	Text     string
	// Transport is that of an arrow's link. Lost says that the other end's log lacks its arrival.
	Transport   string
	Lost, Fault bool
}

// A lifeline is an endpoint, or the peers whose logs are missing.
type lifeline struct {
	name        string
	first, last time.Time
	shift       time.Duration // makes its clock agree with the others
}

// A mark is a line on its lifeline. A frame's sending and arrival point to each other.
type mark struct {
	Line
	place         int
	frame         string // what was sent or received, if anything
	sent          bool
	other         *mark
	link, session string
}

type builder struct {
	lifelines  []*lifeline
	marks      []*mark
	ends       map[string][]int // the lifelines that have a link
	transports map[string]string
}

// Build merges lines, in any order.
func Build(lines []Line, opts Options) *Diagram {
	b := &builder{ends: map[string][]int{}, transports: map[string]string{}}
	b.place(selectSession(lines, opts.Session))
	b.pair()
	d := &Diagram{Remarks: b.alignClocks()}
	slices.SortStableFunc(b.marks, func(x, y *mark) int { return b.when(x).Compare(b.when(y)) })
	var start time.Time
	for _, m := range b.marks {
		if row, ok := b.row(m, opts.All); ok {
			if len(d.Rows) == 0 {
				start = b.when(m)
			}
			row.At, row.Text, row.Transport = b.when(m).Sub(start), trace.Printable(row.Text), trace.Printable(row.Transport)
			d.Rows = append(d.Rows, row)
		}
	}
	total, skip := len(d.Rows), min(opts.Skip, len(d.Rows))
	if d.Rows = d.Rows[skip:min(total, skip+min(total, cmp.Or(opts.Rows, total)))]; len(d.Rows) < total {
		d.Remarks = append(d.Remarks, fmt.Sprintf("Rows %d to %d of %d; see --skip, --rows and --session.", skip+1, skip+len(d.Rows), total))
	}
	d.Remarks = append(d.Remarks, "Times count from "+start.UTC().Format("2006-01-02 15:04:05.000000")+" UTC.")
	d.keepUsed(b.lifelines)
	return d
}

func (d *Diagram) keepUsed(lifelines []*lifeline) {
	places := make([]int, len(lifelines))
	for i, l := range lifelines {
		if places[i] = len(d.Lifelines); slices.ContainsFunc(d.Rows, func(r Row) bool { return r.From == i || r.To == i }) {
			d.Lifelines = append(d.Lifelines, l.name)
		}
	}
	for i := range d.Rows {
		d.Rows[i].From, d.Rows[i].To = places[d.Rows[i].From], places[d.Rows[i].To]
	}
}

func selectSession(lines []Line, session string) []Line {
	lines = slices.Clone(lines)
	if session == "" {
		return lines
	}
	links := map[string]bool{}
	for _, l := range lines {
		if link := linkOf(l); link != "" && trace.Matches(session, l.fields["session"]) {
			links[link] = true
		}
	}
	return slices.DeleteFunc(lines, func(l Line) bool {
		id := l.fields["session"]
		return !trace.Matches(session, id) && (id != "" && !isCeph(l) || !links[linkOf(l)])
	})
}

func isCeph(l Line) bool {
	return strings.HasPrefix(l.event, "msgr2 ") || strings.HasPrefix(l.event, "msgr1 ")
}

// linkOf returns a name for the line's link that both ends share. A msgr2 socket has no id.
func linkOf(l Line) string {
	if local, remote := l.fields["local"], l.fields["remote"]; isCeph(l) && local != "" {
		return min(local, remote) + " " + max(local, remote)
	}
	return l.fields["nexus"]
}

// place puts each line on its lifeline. Those that dial come first, and last is one for missing logs.
func (b *builder) place(lines []Line) {
	slices.SortStableFunc(lines, func(x, y Line) int { return x.time.Compare(y.time) })
	places := map[string]int{}
	for _, dialling := range []bool{true, false} {
		for _, l := range lines {
			if _, known := places[l.fields["endpoint"]]; !known && (!dialling || l.event == "nexus created") {
				places[l.fields["endpoint"]] = len(b.lifelines)
				name := cmp.Or(l.fields["name"], l.fields["messenger"], "endpoint") + " " + trace.Short(l.fields["endpoint"])
				b.lifelines = append(b.lifelines, &lifeline{name: trace.Printable(name)})
			}
		}
	}
	b.lifelines = append(b.lifelines, &lifeline{name: "peer (no log)"})
	for _, l := range lines {
		m := &mark{Line: l, place: places[l.fields["endpoint"]], link: linkOf(l), session: l.fields["session"]}
		b.marks = append(b.marks, m)
		own := b.lifelines[m.place]
		if own.last = l.time; own.first.IsZero() {
			own.first = l.time
		}
		if m.link == "" {
			continue
		}
		if !slices.Contains(b.ends[m.link], m.place) {
			b.ends[m.link] = append(b.ends[m.link], m.place)
		}
		if scheme, _, ok := strings.Cut(l.fields["remote"], "://"); ok {
			b.transports[m.link] = scheme
		} else if isCeph(l) {
			b.transports[m.link] = "v" + l.event[len("msgr"):][:1]
		}
		if m.frame, m.sent = strings.CutSuffix(l.event, " sent"); !m.sent {
			var received bool
			if m.frame, received = strings.CutSuffix(l.event, " received"); !received {
				m.frame = ""
			}
		}
	}
}

// pair matches the nth sending of a frame on a link with its nth arrival at the other end.
func (b *builder) pair() {
	type key struct {
		from                                    int
		frame, link, connection, kind, seq, tag string
	}
	keyOf := func(m *mark, from int) key {
		return key{from, m.frame, m.link, m.fields["connection"], m.fields["kind"], m.fields["seq"], m.fields["tag"]}
	}
	sendings := map[key][]*mark{}
	for _, m := range b.marks {
		if m.sent {
			sendings[keyOf(m, m.place)] = append(sendings[keyOf(m, m.place)], m)
		}
	}
	for _, m := range b.marks {
		if m.frame == "" || m.sent {
			continue
		}
		if k := keyOf(m, b.peerOf(m)); len(sendings[k]) > 0 {
			m.other, sendings[k] = sendings[k][0], sendings[k][1:]
			m.other.other = m
		}
	}
}

func (b *builder) peerOf(m *mark) int {
	for _, place := range b.ends[m.link] {
		if place != m.place {
			return place
		}
	}
	return len(b.lifelines) - 1
}

func (b *builder) when(m *mark) time.Time { return m.time.Add(b.lifelines[m.place].shift) }

// alignClocks shifts each lifeline whose frames would otherwise arrive before they were sent.
func (b *builder) alignClocks() (remarks []string) {
	const far = time.Duration(1) << 61
	for place, l := range b.lifelines {
		least, most := -far, far
		for _, m := range b.marks {
			if m.place != place || m.other == nil || m.other.place > place {
				continue
			}
			if gap := b.when(m.other).Sub(m.time); m.sent {
				most = min(most, gap)
			} else {
				least = max(least, gap)
			}
		}
		switch {
		case least <= 0 && most >= 0:
			continue
		case most == far:
			l.shift = least
		case least == -far:
			l.shift = most
		default:
			l.shift = least/2 + most/2
		}
		remarks = append(remarks, fmt.Sprintf("The clock of %s was shifted by %v to agree with the other.", l.name, l.shift.Round(time.Microsecond)))
	}
	return remarks
}
