package trace

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"
)

// A Line is an event with its fields as text, in the order in which they were logged.
type Line struct {
	Time   time.Time
	Level  zapcore.Level
	Event  string
	Fields []Field
}

// A Field is one of a Line's.
type Field struct{ Key, Value string }

// Get returns the value of a field, or nothing.
func (l *Line) Get(key string) string {
	for _, f := range slices.Backward(l.Fields) {
		if f.Key == key {
			return f.Value
		}
	}
	return ""
}

// Who names the line's writer as its user does, if it has a name.
func (l *Line) Who() string { return cmp.Or(l.Get("name"), l.Get("messenger")) }

const timeLayout = "2006-01-02 15:04:05.000000"

const nameWidth, eventWidth = 12, 22

// The terminal's codes.
const faint, bold, red, yellow, cyan = "2", "1", "1;31", "1;33", "36"

// WantsColour reports whether w is a terminal whose user has nothing against colours.
func WantsColour(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// Text returns one printable line: time, level, writer, session and event in columns, then
// the event's own fields, and last the ids of the link.
func (l *Line) Text(colour bool) string {
	paint := func(code, text string) string {
		if colour && code != "" && text != "" {
			return "\x1b[" + code + "m" + text + "\x1b[0m"
		}
		return text
	}
	var own, ids strings.Builder
	for _, f := range l.Fields {
		switch f.Key {
		case "xio", "endpoint", "session", "name":
		case "nexus", "conn":
			writeField(&ids, f.Key, Short(f.Value))
		case "handle", "connection", "messenger":
			writeField(&ids, f.Key, f.Value)
		default:
			writeField(&own, f.Key, f.Value)
		}
	}
	emphasis := map[zapcore.Level]string{zapcore.InfoLevel: bold, zapcore.WarnLevel: yellow, zapcore.ErrorLevel: red}[min(l.Level, zapcore.ErrorLevel)]
	event := Printable(l.Event)
	if own.Len()+ids.Len() > 0 {
		event = fmt.Sprintf("%-*s", eventWidth, event)
	}
	return strings.Join([]string{
		paint(faint, l.Time.Local().Format(timeLayout)), paint(emphasis, column(LevelName(l.Level), len("trace"))),
		column(l.Who(), nameWidth), paint(faint, column(Short(l.Get("endpoint")), shortID)),
		paint(cyan, column(Short(l.Get("session")), shortID)), paint(cmp.Or(emphasis, bold), event),
	}, " ") + own.String() + paint(faint, ids.String()) + "\n"
}

func column(text string, width int) string {
	return fmt.Sprintf("%-*.*s", width, width, Printable(cmp.Or(text, "-")))
}

var quotes = strings.NewReplacer(`"`, `\"`)

func writeField(b *strings.Builder, key, value string) {
	if value = Printable(value); value == "" || strings.ContainsAny(value, ` "=`) {
		value = `"` + quotes.Replace(value) + `"`
	}
	b.WriteString(" " + Printable(key) + "=" + value)
}

// A textCore writes Lines as text.
type textCore struct {
	zapcore.LevelEnabler
	out    zapcore.WriteSyncer
	colour bool
	fields []zapcore.Field
}

func newTextCore(w io.Writer, level zapcore.LevelEnabler) zapcore.Core {
	return textCore{LevelEnabler: level, out: zapcore.Lock(zapcore.AddSync(w)), colour: WantsColour(w)}
}

func (c textCore) With(fields []zapcore.Field) zapcore.Core {
	c.fields = slices.Concat(c.fields, fields)
	return c
}

func (c textCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return addIfEnabled(c, entry, checked)
}

func (c textCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	line := Line{Time: entry.Time, Level: entry.Level, Event: entry.Message}
	for _, attr := range attrs(slices.Concat(c.fields, fields)) {
		line.Fields = append(line.Fields, Field{attr.Key, attr.Value.String()})
	}
	_, err := io.WriteString(c.out, line.Text(c.colour))
	return err
}

func (c textCore) Sync() error { return c.out.Sync() }
