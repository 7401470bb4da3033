package main

import (
	"bufio"
	"slices"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/cmd/xioctl/internal/tracelog"
	"github.com/goxio/goxio/internal/trace"
)

// mergeWindow is how many lines are held back. A log is only nearly in order, and a filter
// must see the lines that follow a link's first to know whose link it is.
const mergeWindow = 20_000

// A merger prints lines in the order of their times, and holds at most two windows of them.
type merger struct {
	out     *bufio.Writer
	colour  bool
	level   zapcore.Level
	window  int
	filter  tracelog.Filter
	summary tracelog.Summary

	held                       []trace.Line
	reached                    time.Time
	total, chosen, shown, late int
}

func (m *merger) add(line trace.Line) error {
	m.filter.Learn(&line)
	m.total++
	if m.held = append(m.held, line); len(m.held) < 2*m.window {
		return nil
	}
	return m.flush(m.window)
}

// flush prints all but the newest keep lines.
func (m *merger) flush(keep int) error {
	slices.SortStableFunc(m.held, func(a, b trace.Line) int { return a.Time.Compare(b.Time) })
	due := len(m.held) - keep
	for i := range due {
		m.print(&m.held[i])
	}
	m.held = slices.Delete(m.held, 0, due)
	return m.out.Flush()
}

func (m *merger) print(line *trace.Line) {
	if line.Time.Before(m.reached) {
		m.late++
	} else {
		m.reached = line.Time
	}
	chosen := m.filter.Wants(line)
	if m.summary.Add(line, chosen); !chosen {
		return
	}
	if m.chosen++; line.Level >= m.level {
		m.shown++
		_, _ = m.out.WriteString(line.Text(m.colour)) // Flush reports it
	}
}
