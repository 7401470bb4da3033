package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/monclient"
)

// cephOutput says where replies go, and in which format.
type cephOutput struct {
	format any    // Nil leaves it to the daemon.
	chosen bool   // By the user.
	file   string // "" is standard output.
}

// openOutput finds out that a file cannot be written before the command has run, and leaves its contents until after.
func (c *cephCommand) openOutput(conf *cephconf.Config) (o cephOutput, err error) {
	format, err := conf.Get("format") // As in CEPH_ARGS="--format plain".
	if c.Format != nil {
		format = *c.Format
	}
	if o.chosen = format != ""; o.chosen {
		o.format = format
	} else if c.OutFile == "" {
		o.format = "json"
	}
	if err != nil || c.OutFile == "" || c.OutFile == "-" {
		return o, err
	}
	o.file = c.OutFile
	f, err := os.OpenFile(o.file, os.O_WRONLY|os.O_CREATE, 0o600) // It may come to hold a key.
	if err != nil {
		return o, err
	}
	return o, f.Close()
}

// render indents the JSON that we asked for. A user's own text passes unchanged, as does an encoded map.
func (o cephOutput) render(cmd monclient.Command, output []byte) []byte {
	var indented bytes.Buffer
	trimmed := bytes.TrimSpace(output)
	ours := !o.chosen && o.format != nil && cmd.Prefix != "config-key get"
	if ours && bytes.IndexAny(trimmed, "{[") == 0 && json.Indent(&indented, trimmed, "", "  ") == nil {
		return append(indented.Bytes(), '\n')
	}
	return output
}

type labelled struct {
	daemon string
	output []byte
}

func (o cephOutput) write(stdout io.Writer, outputs []labelled, several bool) error {
	var all []byte
	for _, l := range outputs {
		if several && o.file == "" && len(l.output) > 0 {
			l.output = fmt.Appendf(nil, "%s: %s\n", l.daemon, bytes.TrimRight(l.output, "\n"))
		}
		all = append(all, l.output...)
	}
	if o.file != "" && len(outputs) > 0 {
		return os.WriteFile(o.file, all, 0o600)
	}
	_, err := stdout.Write(all)
	return err
}

// watch follows the cluster log until ctx ends.
func (r *cephRun) watch(ctx context.Context, channel string) error {
	lines := json.NewEncoder(r.out)
	lines.SetEscapeHTML(false)
	for entry, err := range r.mon.Log(ctx) {
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil, entry.Level == "DBG", channel != "*" && channel != entry.Channel:
		case r.output.format == "plain":
			say(r.out, "%s %v [%s] %s", entry.Time.Format("2006-01-02T15:04:05.000000-0700"), entry.From, entry.Level, entry.Text)
		default:
			err = lines.Encode(map[string]string{
				"stamp": entry.Time.Format(time.RFC3339Nano), "name": entry.From.String(),
				"channel": entry.Channel, "level": entry.Level, "message": entry.Text,
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
