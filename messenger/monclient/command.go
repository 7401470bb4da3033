package monclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// A Command is a request to the monitors.
type Command struct {
	// Prefix is the command's name, such as "osd pool create".
	Prefix string
	// Args holds its arguments by name, such as "pool". They are sent as JSON.
	// The argument "format" is "json" unless it is set here.
	Args map[string]any
	// Input is its data, which the ceph tool takes from -i.
	Input []byte
	// Repeatable sends the command again if its monitor fails before answering,
	// so that it may run more than once. Otherwise it then fails with
	// [messenger.ErrOutcomeUnknown].
	Repeatable bool
}

// A Reply is a monitor's answer to a command.
type Reply struct {
	// Errno is 0 or a negative Linux error number, on every system.
	Errno  int
	Status string
	Output []byte
}

// A CommandError is the error of a command that the monitor failed.
type CommandError struct {
	Prefix string
	Reply
}

func (e *CommandError) Error() string {
	return fmt.Sprintf("%s: error %d: %s", e.Prefix, e.Errno, e.Status)
}

// Command runs cmd, and waits for a monitor first if there is none. An error is a
// [*CommandError], which comes with the reply, or else matches either
// [messenger.ErrNotSent] or [messenger.ErrOutcomeUnknown].
func (c *Client) Command(ctx context.Context, cmd Command) (Reply, error) {
	fields := map[string]any{"format": "json"}
	maps.Copy(fields, cmd.Args)
	fields["prefix"] = cmd.Prefix
	text, err := json.Marshal(fields)
	if err != nil {
		return Reply{}, wire.NotSent(fmt.Errorf("%s: %w", cmd.Prefix, err))
	}
	msg := messenger.Message{Type: typeCommand, Version: 1, CompatVersion: 1, Data: []mempool.Segment{{Bytes: cmd.Input}}}
	msg.Front = denc.Encode(func(e *denc.Encoder) {
		encodePaxos(e)
		e.UUID(c.MonMap().FSID)
		denc.EncodeList(e, [][]byte{text}, (*denc.Encoder).Bytes)
	})
	for outcome := wire.NotSent; ; {
		s, err := c.session(ctx)
		if err != nil {
			return Reply{}, fmt.Errorf("%s: %w", cmd.Prefix, outcome(err))
		}
		in, err := s.conn.Call(ctx, msg)
		if err == nil {
			defer in.Release()
			return decodeReply(cmd.Prefix, in)
		}
		sent := !errors.Is(err, messenger.ErrNotSent)
		if sent {
			outcome = wire.Unknown
		}
		sessionEnded := s.conn.Err() != nil || errors.Is(err, messenger.ErrClosed)
		if ctx.Err() != nil || sent && !cmd.Repeatable || !sent && !sessionEnded {
			return Reply{}, fmt.Errorf("%s: %w", cmd.Prefix, outcome(err))
		}
	}
}

func decodeReply(prefix string, in *messenger.Received) (Reply, error) {
	d := denc.NewDecoder(in.Front)
	d.Skip(len(denc.Encode(encodePaxos)))
	r := Reply{Errno: int(d.I32()), Status: d.Text(), Output: bytes.Clone(in.DataBytes())}
	if in.Type != typeCommandAck {
		d.Fail(fmt.Errorf("it has type %d", in.Type))
	}
	switch {
	case d.Err() != nil:
		return Reply{}, wire.Unknown(fmt.Errorf("%s: the monitor's answer: %w", prefix, d.Err()))
	case r.Errno < 0:
		return r, &CommandError{prefix, r}
	}
	return r, nil
}
