package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/goxio/goxio/internal/inspect"
)

const clearScreen = "\x1b[H\x1b[2J"

type statusCommand struct {
	adminTarget
	JSON     bool          `help:"Print everything as one JSON object; with --watch, one a line."`
	Watch    bool          `short:"w" help:"Repeat until interrupted, with rates."`
	Interval time.Duration `default:"1s" help:"The pause between repeats."`
	Count    int           `short:"c" help:"Stop watching after so many repeats."`
	Rows     int           `default:"20" help:"The most rows in each table, those that wait first; 0 for all."`
}

func (c *statusCommand) Run(ctx context.Context, con console) error {
	if c.Interval <= 0 || c.Count < 0 || c.Rows < 0 {
		return usageError{errors.New("--interval must be positive, and --count and --rows not negative")}
	}
	var before *inspect.Response
	for shown := 1; ; shown++ {
		now, err := c.ask(ctx, inspect.Request{Command: inspect.CommandStatus})
		if err == nil {
			err = c.show(con.out, now, before)
		}
		if before != nil && ctx.Err() != nil {
			return nil
		}
		if err != nil || !c.Watch || shown == c.Count {
			return err
		}
		select {
		case <-time.After(c.Interval):
			before = now
		case <-ctx.Done():
			return nil
		}
	}
}

func (c *statusCommand) show(w io.Writer, now, before *inspect.Response) error {
	if c.JSON {
		return writeJSON(w, now)
	}
	var screen bytes.Buffer
	if file, ok := w.(*os.File); ok && c.Watch && term.IsTerminal(int(file.Fd())) {
		screen.WriteString(clearScreen)
	} else if before != nil {
		screen.WriteString("\n")
	}
	newReport(&screen, now, before, c.Rows).write(c.Peer)
	_, err := screen.WriteTo(w)
	return err
}
