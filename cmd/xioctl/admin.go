package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/trace"
)

// adminTarget has what the commands of the admin socket share.
type adminTarget struct {
	Path    string        `arg:"" help:"The process's admin socket."`
	Peer    string        `short:"p" help:"Only this peer: a HOST, HOST:PORT or URI, the id of a session or link, or a name such as osd.3."`
	Timeout time.Duration `default:"10s" help:"How long to wait for an answer."`
}

func (t *adminTarget) ask(ctx context.Context, request inspect.Request) (*inspect.Response, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, t.Timeout, fmt.Errorf("timed out after %v", t.Timeout))
	defer cancel()
	request.Peer = t.Peer
	return inspect.Ask(ctx, t.Path, request)
}

// writeJSON writes one line. Package json leaves some characters bare that a terminal acts on.
func writeJSON(w io.Writer, v any) error {
	encoded, err := json.Marshal(v)
	if err != nil {
		return err
	}
	var line strings.Builder
	for _, r := range string(encoded) {
		if strconv.IsPrint(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(w, &line)
	return err
}

type logCommand struct {
	adminTarget
	Level string `arg:"" help:"trace, debug, info, warn or error; or default, for the level that the process chose."`
}

func (c *logCommand) Run(ctx context.Context, con console) error {
	if _, err := trace.ParseLevel(c.Level); err != nil && c.Level != inspect.DefaultLevel {
		return usageError{fmt.Errorf("unknown log level %q: use trace, debug, info, warn, error or default", c.Level)}
	}
	response, err := c.ask(ctx, inspect.Request{Command: inspect.CommandLog, Level: c.Level})
	switch {
	case err != nil:
		return err
	case c.Level == inspect.DefaultLevel:
		say(con.out, "process %d logs at its own level again", response.PID)
	case c.Peer != "":
		say(con.out, "process %d logs at level %s for %s, and at its own for the rest", response.PID, c.Level, c.Peer)
	default:
		say(con.out, "process %d logs at level %s", response.PID, c.Level)
	}
	return nil
}

type eventsCommand struct {
	adminTarget
	JSON bool `help:"Print one JSON object for each event."`
}

func (c *eventsCommand) Run(ctx context.Context, con console) error {
	response, err := c.ask(ctx, inspect.Request{Command: inspect.CommandEvents})
	if err != nil {
		return err
	}
	if len(response.Events) == 0 {
		say(con.err, "no events")
	}
	for _, e := range response.Events {
		if !c.JSON {
			say(con.out, "%s %-5s %s%s", e.Time.Local().Format("2006-01-02 15:04:05.000"), e.Level, e.Event, describeFields(e))
		} else if err := writeJSON(con.out, e); err != nil {
			return err
		}
	}
	return nil
}

// describeFields puts who first and why last.
func describeFields(e inspect.Event) string {
	fields := map[string]string{"remote": e.Peer}
	maps.Copy(fields, e.Fields)
	keys := []string{"session", "peer", "remote"}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(keys, key) && !slices.Contains([]string{"error", "handle", "connection"}, key) {
			keys = append(keys, key)
		}
	}
	var line strings.Builder
	for _, key := range append(keys, "error") {
		switch value := fields[key]; {
		case value == "":
		case key == "session" || key == "nexus" || key == "conn":
			fmt.Fprintf(&line, " %s=%s", key, trace.Short(value))
		case strings.ContainsAny(value, ` "=`):
			fmt.Fprintf(&line, " %s=%q", key, value)
		default:
			fmt.Fprintf(&line, " %s=%s", key, value)
		}
	}
	return line.String()
}
