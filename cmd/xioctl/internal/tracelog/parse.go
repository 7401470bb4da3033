// Package tracelog reads the library's lines out of logs, chooses among them and sums them up.
package tracelog

import (
	"encoding/json"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/internal/trace"
)

const (
	// These keep a line that is all braces, or all wrappers, from taking long.
	maxFalseStarts = 16
	maxWrappers    = 3
)

// Parse returns the library's lines in one line of a log. They may stand behind a prefix or a
// line that was cut off, or in a string of another JSON object, as journald and containers put them.
func Parse(text string) []trace.Line { return parse(text, maxWrappers) }

func parse(text string, wrappers int) (lines []trace.Line) {
	if member := strings.TrimSpace(text); strings.HasPrefix(member, `"MESSAGE"`) { // of an indented object
		text = "{" + strings.TrimSuffix(member, ",") + "}"
	}
	for falseStarts := 0; falseStarts < maxFalseStarts; {
		start := strings.IndexByte(text, '{')
		if start < 0 {
			break
		}
		fields, length := parseObject(text[start:])
		if length == 0 {
			text, falseStarts = text[start+1:], falseStarts+1
			continue
		}
		if line, ok := lineOf(fields, text[:start]); ok {
			lines = append(lines, line)
		} else if wrappers > 0 {
			for _, f := range fields {
				lines = append(lines, parse(f.Value, wrappers-1)...)
			}
		}
		text = text[start+length:]
	}
	return lines
}

// parseObject returns a length of 0 unless text starts with a JSON object. All values but strings keep their JSON form.
func parseObject(text string) (fields []trace.Field, length int) {
	decoder := json.NewDecoder(strings.NewReader(text))
	_, _ = decoder.Token() // the brace
	for decoder.More() {
		token, err := decoder.Token()
		key, isKey := token.(string)
		var raw json.RawMessage
		if err != nil || !isKey || decoder.Decode(&raw) != nil {
			return nil, 0
		}
		f := trace.Field{Key: key, Value: string(raw)}
		var octets []byte
		if raw[0] == '"' {
			_ = json.Unmarshal(raw, &f.Value) // it has been checked
		} else if key == "MESSAGE" && json.Unmarshal(raw, &octets) == nil { // journald's form for text that it cannot print
			f.Value = string(octets)
		}
		fields = append(fields, f)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, 0
	}
	return fields, int(decoder.InputOffset())
}

// lineOf knows the keys of zap's two sets, those of slog, and the commonest others.
func lineOf(fields []trace.Field, prefix string) (line trace.Line, ok bool) {
	take := func(keys ...string) (value string) {
		if i := slices.IndexFunc(fields, func(f trace.Field) bool { return slices.Contains(keys, f.Key) }); i >= 0 {
			value = fields[i].Value
			fields = slices.Delete(fields, i, i+1)
		}
		return value
	}
	if line.Fields = fields; line.Get("xio") != strconv.Itoa(trace.Version) || line.Get("endpoint") == "" {
		return line, false
	}
	fromSlog := line.Get(slog.TimeKey) != ""
	when, level, event := take("ts", "T", "time", "timestamp"), take("level", "L", "severity"), take("msg", "M", "message")
	if columns := strings.Split(prefix, "\t"); event == "" && len(columns) > 3 { // zap's console encoder
		when, level, event = columns[0][strings.LastIndexByte(columns[0], ' ')+1:], columns[1], columns[len(columns)-2]
	}
	for i, f := range fields {
		if f.Key == "waited" {
			fields[i].Value = durationText(f.Value, fromSlog)
		}
	}
	line = trace.Line{Level: parseLevel(level), Event: event, Fields: slices.Clone(fields)} // many lines are held, so none has room to spare
	line.Time, ok = parseTime(when)
	return line, ok && event != ""
}

// durationText spells out a number, which is nanoseconds to slog and seconds to zap.
func durationText(text string, nanoseconds bool) string {
	n, err := strconv.ParseFloat(text, 64)
	if !nanoseconds {
		n *= float64(time.Second)
	}
	if err != nil || !(n >= 0 && n < math.MaxInt64) {
		return text
	}
	return time.Duration(n).String()
}

// parseLevel takes what it does not know for trace, which no logger but ours has a name for.
func parseLevel(name string) zapcore.Level {
	if level, err := trace.ParseLevel(name); err == nil {
		return level
	}
	return trace.Level
}

func parseTime(text string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	seconds, err := strconv.ParseFloat(text, 64)
	for seconds > 1e11 && !math.IsInf(seconds, 0) { // milliseconds, or nanoseconds
		seconds /= 1000
	}
	whole, fraction := math.Modf(seconds)
	return time.Unix(int64(whole), int64(fraction*1e9)), err == nil && seconds >= 0 && seconds <= 1e11
}
