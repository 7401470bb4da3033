package monclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// A Command is a request to the monitors, or to one daemon.
type Command struct {
	// Prefix is the command's name, such as "osd pool create".
	Prefix string
	// Args holds its arguments by name, such as "pool". They are sent as JSON, and nil ones
	// are left out. The argument "format" is "json" unless it is set here.
	Args map[string]any
	// Input is its data, which the ceph tool takes from -i.
	Input []byte
	// Repeatable sends the command again if its daemon fails before answering,
	// so that it may run more than once. Otherwise it then fails with
	// [messenger.ErrOutcomeUnknown].
	Repeatable bool
}

// A Reply is a daemon's answer to a command.
type Reply struct {
	// Errno is 0 or a negative Linux error number, on every system.
	Errno  int
	Status string
	Output []byte
}

// A CommandError is the error of a command that the daemon failed.
// It matches this system's [syscall.Errno] for Ceph's number.
type CommandError struct {
	Prefix string
	Reply
}

func (e *CommandError) Error() string {
	return fmt.Sprintf("%s: error %d: %s", e.Prefix, e.Errno, cmp.Or(e.Status, e.Unwrap().Error()))
}

// Unwrap returns a [syscall.Errno].
func (e *CommandError) Unwrap() error {
	return cmp.Or(otherErrnos[-e.Errno], syscall.Errno(-e.Errno))
}

// Linux's numbers for the errors that the client itself looks at or reports.
const errnoNoEntity, errnoDown, errnoAgain, errnoInvalid = -2, -6, -11, -22

// otherErrnos are those of Ceph's whose numbers differ between systems.
var otherErrnos = map[int]syscall.Errno{
	11: syscall.EAGAIN, 35: syscall.EDEADLK, 36: syscall.ENAMETOOLONG, 38: syscall.ENOSYS, 39: syscall.ENOTEMPTY,
	40: syscall.ELOOP, 61: syscall.ENODATA, 75: syscall.EOVERFLOW, 95: syscall.EOPNOTSUPP, 107: syscall.ENOTCONN,
	108: syscall.ESHUTDOWN, 110: syscall.ETIMEDOUT, 114: syscall.EALREADY, 115: syscall.EINPROGRESS,
	116: syscall.ESTALE, 122: syscall.EDQUOT, 125: syscall.ECANCELED,
}

// Command runs cmd, and waits for a monitor first if there is none. A monitor passes the
// manager's commands on, and holds them for as long as there is no manager. An error is a
// [*CommandError], which comes with the reply, or else matches either
// [messenger.ErrNotSent] or [messenger.ErrOutcomeUnknown].
func (c *Client) Command(ctx context.Context, cmd Command) (Reply, error) {
	return run(cmd, func(text []byte) (Reply, error) {
		msg := c.commandMessage(typeCommand, text, cmd.Input)
		return call(ctx, cmd, msg, func() (*messenger.Conn, error) {
			s, err := c.session(ctx)
			if err != nil {
				return nil, err
			}
			return s.conn, nil
		})
	})
}

// run encodes cmd for send. Ceph takes neither 1 for a float nor 1.0 for an integer, and
// says so before it acts. So a whole number that it refuses is sent again in the other form.
func run(cmd Command, send func(text []byte) (Reply, error)) (Reply, error) {
	args, err := newArguments(cmd)
	for respelt := map[string]bool{}; err == nil; {
		var text []byte
		if text, err = json.Marshal(args); err != nil {
			break
		}
		reply, err := send(text)
		name := refusedField(reply)
		if name == "" || respelt[name] || !args.respell(name) {
			return reply, err
		}
		respelt[name] = true
	}
	return Reply{}, wire.NotSent(fmt.Errorf("%s: %w", cmd.Prefix, err))
}

func refusedField(r Reply) string {
	_, rest, _ := strings.Cut(r.Status, "bad or missing field '")
	if name, _, closed := strings.Cut(rest, "'"); closed && r.Errno == errnoInvalid {
		return name
	}
	return ""
}

func (c *Client) commandMessage(kind uint16, text, input []byte) messenger.Message {
	return messenger.Message{Type: kind, Version: 1, CompatVersion: 1, Data: []mempool.Segment{{Bytes: input}}, Front: denc.Encode(func(e *denc.Encoder) {
		if kind == typeCommand {
			encodePaxos(e)
		}
		e.UUID(c.MonMap().FSID)
		denc.EncodeList(e, [][]byte{text}, (*denc.Encoder).Bytes)
	})}
}

// call sends msg on what connect returns, and again for as long as that is safe.
func call(ctx context.Context, cmd Command, msg messenger.Message, connect func() (*messenger.Conn, error)) (Reply, error) {
	for outcome, sentOnce := wire.NotSent, false; ; {
		conn, err := connect()
		if absent := new(CommandError); errors.As(err, &absent) && !sentOnce {
			return absent.Reply, &CommandError{cmd.Prefix, absent.Reply}
		}
		if err != nil {
			return Reply{}, fmt.Errorf("%s: %w", cmd.Prefix, outcome(err))
		}
		in, err := conn.Call(ctx, msg)
		if err == nil {
			defer in.Release()
			return decodeReply(cmd.Prefix, msg.Type, in.Message)
		}
		sent := !errors.Is(err, messenger.ErrNotSent)
		if sent {
			outcome, sentOnce = wire.Unknown, true
		}
		sessionEnded := conn.Err() != nil || errors.Is(err, messenger.ErrClosed)
		if ctx.Err() != nil || sent && !cmd.Repeatable || !sent && !sessionEnded {
			return Reply{}, fmt.Errorf("%s: %w", cmd.Prefix, outcome(err))
		}
	}
}

func decodeReply(prefix string, request uint16, in messenger.Message) (Reply, error) {
	d, want := denc.NewDecoder(in.Front), uint16(typeTellReply)
	if request == typeCommand {
		d.Skip(len(denc.Encode(encodePaxos)))
		want = typeCommandAck
	}
	r := Reply{Errno: int(d.I32()), Status: d.Text(), Output: bytes.Clone(in.DataBytes())}
	if in.Type != want {
		d.Fail(fmt.Errorf("it has type %d", in.Type))
	}
	switch {
	case d.Err() != nil:
		return Reply{}, wire.Unknown(fmt.Errorf("%s: the answer: %w", prefix, d.Err()))
	case r.Errno < 0:
		return r, &CommandError{prefix, r}
	}
	return r, nil
}
