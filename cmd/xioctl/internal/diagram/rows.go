package diagram

import (
	"cmp"
	"strconv"
	"strings"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/internal/inspect"
)

// row reports whether m is drawn. A frame whose sending was logged is drawn once, at that time.
func (b *builder) row(m *mark, all bool) (Row, bool) {
	if m.frame == "" {
		text, notable := note(m)
		return Row{From: m.place, To: m.place, Text: text, Fault: isFault(m)}, notable || all
	}
	peer := b.peerOf(m)
	row := Row{From: m.place, To: peer, Text: label(m), Transport: b.transports[m.link]}
	switch theirs := b.lifelines[peer]; {
	case m.sent && m.other != nil:
		row.Text += ", " + inspect.Span(max(b.when(m.other).Sub(b.when(m)), 0))
	case m.sent && m.frame != "ack": // whose arrival is never logged
		sent := b.when(m).Add(-theirs.shift)
		row.Lost = sent.After(theirs.first) && sent.Before(theirs.last)
	case !m.sent:
		row.From, row.To = peer, m.place
	}
	routine := m.frame == "ack" || m.frame == "detach" && m.fields["reason"] == ""
	return row, (m.sent || m.other == nil) && (all || !routine)
}

func label(m *mark) string {
	f := m.fields
	text := cmp.Or(f["tag"], m.frame)
	switch {
	case m.frame == "message":
		text = f["kind"]
		fallthrough
	case f["seq"] != "":
		text += " #" + f["seq"]
	case f["received"] != "":
		text += " at " + f["received"]
	}
	if size, _ := strconv.ParseInt(f["data_bytes"], 10, 64); size > 0 {
		text += " (" + inspect.Size(size) + ")"
	}
	if f["reason"] != "" {
		text += " " + strconv.Quote(f["reason"])
	}
	return text
}

func isFault(m *mark) bool {
	return m.level >= zapcore.WarnLevel || m.event == "path failed"
}

// note reports whether the line is worth a row of the short diagram.
func note(m *mark) (text string, notable bool) {
	f := m.fields
	switch m.event {
	case "session state":
		return f["to"], true
	case "nexus state", "connection state":
		return strings.TrimSuffix(m.event, "state") + f["to"], false
	case "conn up", "conn down", "session resumed", "portal passed over":
		notable = true
	case "link closed":
		notable = m.link == "" // a refusal; the end of any other link shows in its sessions
	}
	if text = m.event; f["seq"] != "" {
		text += " " + strings.TrimSpace(f["kind"]+" #"+f["seq"])
	}
	if f["error"] != "" {
		text += ": " + f["error"]
	}
	return text, notable || isFault(m)
}

// caption is an arrow's text with its transport.
func (r *Row) caption() string {
	text := r.Text
	if r.Transport != "" {
		text = r.Transport + ": " + text
	}
	if r.Lost {
		text += ", lost"
	}
	return text
}

func (r *Row) clock() string {
	return strconv.FormatFloat(r.At.Seconds()*1000, 'f', 3, 64) + " ms"
}

// clip shortens text to width characters.
func clip(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}
