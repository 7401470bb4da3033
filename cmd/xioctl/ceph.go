package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/monclient"
)

type cephCommand struct {
	Conf    string        `short:"c" placeholder:"CONF" help:"The ceph.conf to use (default: $$CEPH_CONF, or Ceph's usual places)."`
	Name    string        `short:"n" default:"client.admin" help:"The entity to log in as."`
	Mode    *string       `enum:"crc,secure" placeholder:"crc|secure" help:"Whether to encrypt (default: as in ms_mon_client_mode)."`
	Input   string        `short:"i" placeholder:"FILE" help:"The command's input data, or - for standard input."`
	Timeout time.Duration `default:"10s" help:"How long to wait in all."`
	Words   []string      `arg:"" help:"The command, such as 'status' or 'osd pool create rbd 32'. Arguments may also be given as NAME=VALUE."`
}

func (c *cephCommand) Run(ctx context.Context, con console) error {
	name, err := cephx.ParseName(c.Name)
	if err != nil {
		return usageError{err}
	}
	cfg, err := monclient.LoadConfig(c.Conf, name)
	if err != nil {
		return err
	}
	if c.Mode != nil {
		cfg.Secure = *c.Mode == "secure"
	}
	input, err := c.readInput(con.in)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("timed out after %v", c.Timeout))
	defer cancel()
	mon, err := monclient.Connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer mon.Close()

	described, err := mon.Command(ctx, monclient.Command{Prefix: "get_command_descriptions", Repeatable: true})
	if err != nil {
		return err
	}
	cmd, err := parseCommand(described.Output, c.Words)
	if err != nil {
		return err
	}
	cmd.Input = input
	reply, err := mon.Command(ctx, cmd)
	if err == nil && reply.Status != "" {
		fmt.Fprintln(con.err, reply.Status)
	}
	return errors.Join(err, printOutput(con.out, reply.Output))
}

func (c *cephCommand) readInput(stdin io.Reader) ([]byte, error) {
	switch c.Input {
	case "":
		return nil, nil
	case "-":
		return io.ReadAll(stdin)
	}
	return os.ReadFile(c.Input)
}

// printOutput indents JSON, and passes anything else, such as an encoded map, on unchanged.
func printOutput(w io.Writer, output []byte) error {
	var indented bytes.Buffer
	trimmed := bytes.TrimSpace(output)
	if bytes.IndexAny(trimmed, "{[") == 0 && json.Indent(&indented, trimmed, "", "  ") == nil {
		output = append(indented.Bytes(), '\n')
	}
	_, err := w.Write(output)
	return err
}
