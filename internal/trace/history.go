package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/internal/ring"
)

const (
	// historySize is how many records each of the two rings keeps.
	historySize = 128
	maxValue    = 512
)

// A Record is a line above the trace level, kept whether or not it was written.
type Record struct {
	Number uint64 // counts an endpoint's records
	Time   time.Time
	Level  zapcore.Level
	Event  string
	Peer   string // its address, if known
	Fields map[string]string
}

// Concerns reports whether r is about peer; see Matches.
func (r Record) Concerns(peer string) bool {
	f := r.Fields
	return Matches(peer, r.Peer, f["session"], f["nexus"], f["conn"], f["peer"], f["remote"], f["path"])
}

// A history keeps routine records apart, so that a crowd of them cannot push out a warning. mu is a leaf.
type history struct {
	mu               sync.Mutex
	routine, notable ring.Ring[Record]
}

func (h *history) add(level zapcore.Level, event, peer string, fields []zap.Field) {
	r := Record{Level: level, Event: event, Peer: peer, Fields: render(fields)}
	records := &h.notable
	if level <= zapcore.DebugLevel {
		records = &h.routine
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if records.Len() == historySize {
		records.Pop()
	}
	r.Number, r.Time = h.routine.Last()+h.notable.Last()+1, time.Now()
	records.Push(r)
}

// History returns the endpoint's latest records, oldest first. Their Fields must not be changed.
func (l *Log) History() (all []Record) {
	h := &l.sink.history
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, records := range []*ring.Ring[Record]{&h.routine, &h.notable} {
		for n := records.First(); n <= records.Last(); n++ {
			all = append(all, *records.At(n))
		}
	}
	slices.SortFunc(all, func(a, b Record) int { return cmp.Compare(a.Number, b.Number) })
	return all
}

// render turns fields into text, which keeps nothing alive that they refer to.
func render(fields []zap.Field) map[string]string {
	values := zapcore.NewMapObjectEncoder()
	for _, f := range fields {
		if f.Key != "xio" && f.Key != "endpoint" {
			f.AddTo(values)
		}
	}
	texts := make(map[string]string, len(values.Fields))
	for key, value := range values.Fields {
		text := fmt.Sprint(value)
		if len(text) > maxValue {
			text = strings.ToValidUTF8(text[:maxValue], "") + "..."
		}
		texts[key] = text
	}
	return texts
}
