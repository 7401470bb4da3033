// Package diagram turns the trace logs of several endpoints into a sequence diagram.
package diagram

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/goxio/goxio/internal/trace"
)

// maxLine is far more than any line of the library's.
const maxLine = 256 << 10

// A Line is one of the library's log lines.
type Line struct {
	time   time.Time
	event  string
	fields map[string]string
}

// Parse returns the library's lines in r. It skips all else: the application's own lines,
// and one that was cut off. A line may have a prefix, as from a system log.
func Parse(r io.Reader) (lines []Line, err error) {
	reader := bufio.NewReaderSize(r, maxLine)
	for err == nil {
		var text []byte
		if text, err = reader.ReadSlice('\n'); errors.Is(err, bufio.ErrBufferFull) {
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = reader.ReadSlice('\n')
			}
		} else if line, ok := parseLine(text); ok {
			lines = append(lines, line)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return lines, err
}

func parseLine(text []byte) (line Line, ok bool) {
	var raw map[string]json.RawMessage
	if start := bytes.IndexByte(text, '{'); start < 0 || json.Unmarshal(text[start:], &raw) != nil {
		return line, false
	}
	f := make(map[string]string, len(raw))
	for key, value := range raw {
		s := string(value)
		_ = json.Unmarshal(value, &s) // all but strings keep their JSON form
		f[key] = s
	}
	// The application chooses its logger's keys; these are zap's two sets, and the commonest other.
	line = Line{event: cmp.Or(f["msg"], f["M"], f["message"]), fields: f}
	line.time, ok = parseTime(cmp.Or(f["ts"], f["T"], f["time"], f["timestamp"]))
	return line, ok && line.event != "" && f["endpoint"] != "" && f["xio"] == strconv.Itoa(trace.Version)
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
