package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/cmd/xioctl/internal/tracelog"
	"github.com/goxio/goxio/internal/trace"
)

type traceCommand struct {
	Logs    []string `arg:"" name:"log" help:"Logs in JSON, of any number of processes; - for standard input."`
	Session string   `short:"s" placeholder:"ID" help:"Only this session, and the links that carried it. The start of its id is enough."`
	Peer    string   `short:"p" help:"Only the sessions and links with this peer: a HOST, HOST:PORT or URI, or a name such as osd.3."`
	Tid     *uint64  `placeholder:"N" help:"Only the messenger's messages with this transaction id."`
	Level   string   `default:"trace" help:"Only lines from this level up. The summary still uses all."`
	Follow  bool     `short:"f" help:"Wait for more lines, also after a log is rotated. Ctrl-C prints the summary."`
	Summary bool     `help:"Print only the summary."`
}

func (c *traceCommand) Run(ctx context.Context, con console) error {
	level, err := trace.ParseLevel(c.Level)
	if err != nil {
		return usageError{err}
	}
	m := &merger{out: bufio.NewWriter(con.out), colour: trace.WantsColour(con.out), level: level, window: mergeWindow}
	m.filter = tracelog.Filter{Session: strings.TrimPrefix(strings.ToLower(c.Session), "0x"), Peer: c.Peer}
	if c.Tid != nil {
		m.filter.Tid = strconv.FormatUint(*c.Tid, 10)
	}
	if c.Summary {
		m.level = zapcore.InvalidLevel
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	logs, err := openLogs(ctx, c.Logs, con.in, c.Follow)
	if err != nil {
		return err
	}
	if err := errors.Join(logs.read(ctx, m), m.flush(0)); err != nil {
		return err
	}
	if m.shown > 0 {
		fmt.Fprintln(m.out)
	}
	for _, line := range m.summary.Lines() {
		say(m.out, "%s", line)
	}
	if err := m.out.Flush(); err != nil {
		return err
	}
	return c.remark(con.err, logs.all, m)
}

// remark tells what could not be used, and fails if that was everything.
func (c *traceCommand) remark(w io.Writer, logs []*logSource, m *merger) error {
	for _, log := range logs {
		if log.damaged > 0 {
			say(w, "%s: skipped %s cut off, damaged or in a later format", log.name, plural(log.damaged, "line that is", "lines that are"))
		}
		if log.lines == 0 && m.total > 0 {
			say(w, "%v", errNoLines(log.name))
		}
	}
	if m.late > 0 && !c.Follow {
		say(w, "%s out of order by more than %d lines; give each process's log as a file of its own", plural(m.late, "line is", "lines are"), m.window)
	}
	switch {
	case m.total == 0:
		return errNoLines(strings.Join(c.Logs, ", "))
	case m.chosen == 0:
		return fmt.Errorf("none of the %d lines matches --session, --peer and --tid", m.total)
	}
	return nil
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + many
}

func errNoLines(name string) error {
	return fmt.Errorf("%s has no JSON line of goxio's; run the program with XIO_LOG=trace and without XIO_LOG_FORMAT=text, or see xioctl log", name)
}
