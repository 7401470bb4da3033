// Package diagram turns the trace logs of several endpoints into a sequence diagram.
package diagram

import (
	"io"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/cmd/xioctl/internal/tracelog"
	"github.com/goxio/goxio/internal/trace"
)

// A Line is one of the library's log lines.
type Line struct {
	time   time.Time
	level  zapcore.Level
	event  string
	fields map[string]string
}

// Parse returns the library's lines in r, and skips all else.
func Parse(r io.Reader) (lines []Line, err error) {
	_, err = tracelog.Scan(r, func(l trace.Line) {
		fields := make(map[string]string, len(l.Fields))
		for _, f := range l.Fields {
			fields[f.Key] = f.Value
		}
		lines = append(lines, Line{l.Time, l.Level, l.Event, fields})
	})
	return lines, err
}
