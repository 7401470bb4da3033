package session_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/test/sim/script"
)

// What a well-formed frame of each type does in each situation. "." leaves the session's
// state as it is, "X" ends the link as a protocol violation, and the rest name the new state.
// The chunk and the grant are for a message that does not exist. The detach reports a fault.
const frameTable = `
           dialled greeted offered hello   online  finwait1 finwait2 closing timewait closewait lastack left closed
send       X       X       X       X       .       .        .        X       X        LAST      X       .    .
receipt    X       X       X       X       .       .        .        X       X        .         X       .    .
call       X       X       X       X       .       .        .        X       X        .         X       .    .
reply      X       X       X       X       .       .        .        .       .        .         .       .    .
chunk      X       X       X       X       X       X        X        X       X        X         X       .    .
ack        X       X       X       X       .       .        .        .       .        .         .       .    .
grant      X       X       X       X       X       X        X        X       X        X         X       .    .
cancel     X       X       X       X       .       .        .        .       .        .         .       .    .
want       X       X       X       X       .       .        .        .       .        .         .       .    .
yield      X       X       X       X       .       .        .        .       .        .         .       .    .
probe      X       X       X       X       .       .        .        .       .        .         .       .    .
remote     X       X       X       X       .       .        .        .       .        .         .       .    .
auth       CLOSED  .       CLOSED  X       X       X        X        X       X        X         X       X    .
setup      X       .       X       X       X       X        X        X       X        X         X       X    .
accept     ONLINE  X       X       X       X       X        X        X       X        X         X       X    .
hello      X       X       X       X       X       X        X        X       X        X         X       X    .
welcome    X       X       X       ONLINE  X       X        X        X       X        X         X       X    .
fin        X       X       X       X       LAST    CLOSING  TIME     X       X        X         X       .    .
fin-ack    X       X       X       X       X       FIN_W    X        TIME    X        X         CLOSED  X    .
detach     CONN    CLOSED  CLOSED  RECON   RECON   RECON    RECON    RECON   CLOSED   RECON     RECON   .    .
link-setup X       X       X       X       X       X        X        X       X        X         X       X    X
link-close CONN    CLOSED  CLOSED  RECON   RECON   RECON    RECON    RECON   CLOSED   RECON     RECON   .    .
beat       .       .       .       .       .       .        .        .       .        .         .       .    .
unknown    X       X       X       X       X       X        X        X       X        X         X       X    X`

var situations = map[string]struct {
	only  string // "dialler" or "acceptor", unless either end can be in it
	state session.State
	reach func(*rig)
}{
	"dialled": {"dialler", session.Setup, (*rig).toSetup},
	"greeted": {"acceptor", session.Setup, func(r *rig) { r.open(wire.TypeAuth, nil) }},
	"offered": {"acceptor", session.Setup, (*rig).toSetup},
	"hello": {"dialler", session.Hello, func(r *rig) {
		r.toOnline().peer.Link.Fail(io.EOF)
		r.Run(r.cfg.MaxBackoff + time.Second/10)
		r.answerDial()
	}},
	"online":    {"", session.Online, func(r *rig) { r.toOnline() }},
	"finwait1":  {"", session.FinWait1, closeAndHear()},
	"finwait2":  {"", session.FinWait2, closeAndHear(wire.TypeFinAck)},
	"closing":   {"", session.Closing, closeAndHear(wire.TypeFin)},
	"timewait":  {"", session.TimeWait, closeAndHear(wire.TypeFinAck, wire.TypeFin)},
	"closewait": {"", session.CloseWait, func(r *rig) { r.toOnline().say(wire.TypeFin, wire.Fin{Last: 1}) }},
	"lastack":   {"", session.LastAck, func(r *rig) { r.toOnline().say(wire.TypeFin, wire.Fin{}) }},
	"left": {"acceptor", session.Online, func(r *rig) {
		old := r.toOnline().peer
		r.resume(wire.Position{})
		r.peer = old
	}},
	"closed": {"", session.Closed, func(r *rig) { r.toOnline().s.Abort(io.EOF) }},
}

func closeAndHear(frames ...wire.Type) func(*rig) {
	return func(r *rig) {
		r.toOnline().s.Close("", false)
		for _, t := range frames {
			r.peer.Write(r.sample(t))
		}
	}
}

func (r *rig) sample(t wire.Type) []byte {
	switch {
	case t.IsMessage():
		return r.message(wire.Message{Type: t, Seq: 1})
	case t == wire.TypeChunk:
		return append(wire.Chunk{Seq: 1, Size: 1, After: wire.Checksum(0, []byte{0})}.Append(nil, 0, r.channel, true), 0)
	case t == wire.TypeGrant, t == wire.TypeRemote:
		return script.Words(t, 0, r.channel, 1, 0, 0, 0, 0, 0)
	case t < wire.TypeAuth:
		return script.Words(t, 0, r.channel, 0, 0, 0, 0, 0)
	case t == wire.TypeDetach, t == wire.TypeLinkClose:
		return script.Control(t, 0, r.channel, wire.Farewell{Code: wire.CodeFault})
	default:
		return script.Control(t, 0, r.channel, struct{}{})
	}
}

func TestEveryFrameInEveryState(t *testing.T) {
	rows := strings.Split(frameTable, "\n")[1:]
	for column, name := range strings.Fields(rows[0]) {
		for frame := wire.TypeSend; frame <= wire.TypeBeat+1; frame++ {
			row, situation := strings.Fields(rows[frame]), situations[name]
			if frame <= wire.TypeBeat && row[0] != frame.String() {
				t.Fatalf("row %d is %s, not %v", frame, row[0], frame)
			}
			for _, end := range []string{"dialler", "acceptor"} {
				if situation.only != "" && situation.only != end {
					continue
				}
				r := newRig(t, end == "dialler")
				if situation.reach(r); r.state() != situation.state {
					t.Fatalf("%s %s: the state is %v", name, end, r.state())
				}
				r.peer.Write(r.sample(frame))
				got := r.state().String()
				if r.peer.Farewell().Code == wire.CodeProtocol {
					got = "X"
				} else if r.state() == situation.state {
					got = "."
				}
				if want := row[1+column]; !strings.HasPrefix(got, want) {
					t.Errorf("%s %s, %v: %s, want %s (%s)", name, end, frame, got, want, r.peer.Farewell().Reason)
				}
			}
		}
	}
}

func TestEveryWaitEnds(t *testing.T) {
	for name, situation := range situations {
		if situation.state == session.Online {
			continue
		}
		r := newRig(t, situation.only == "dialler")
		situation.reach(r)
		for range 70 { // the link stays alive, and the session hears nothing
			r.say(wire.TypeBeat, nil)
			r.Run(time.Second)
		}
		if len(r.endings) != 1 {
			t.Errorf("%s: still %v", name, r.state())
		}
	}
}

func TestLiesEndTheLinkAndNotTheSession(t *testing.T) {
	call := func(seq uint64, flags wire.Flags) wire.Message {
		return wire.Message{Type: wire.TypeCall, Seq: seq, Flags: flags}
	}
	for text, frames := range map[string]func(*rig) [][]byte{
		"follows number 0":  func(r *rig) [][]byte { return [][]byte{r.message(call(2, 0))} },
		"follows number 1":  func(r *rig) [][]byte { return [][]byte{r.message(call(1, 0)), r.message(call(1, 0))} },
		"beyond the window": func(r *rig) [][]byte { return [][]byte{r.message(call(1, 0), 4000), r.message(call(2, 0))} },
		"too large":         func(r *rig) [][]byte { return [][]byte{r.message(call(1, wire.FlagAnnounced), 20001)} },
		"tombstone":         func(r *rig) [][]byte { return [][]byte{r.message(call(1, wire.FlagVoid|wire.FlagAnnounced), 1)} },
		"not sent":          func(r *rig) [][]byte { return [][]byte{script.Words(wire.TypeAck, 0, r.channel, 1, 0, 0, 0, 0)} },
		"does not have":     func(r *rig) [][]byte { return [][]byte{script.Words(wire.TypeYield, 0, r.channel, 4001)} },
		"does not continue": func(r *rig) [][]byte {
			r.peer.Write(r.message(call(1, wire.FlagAnnounced), 10))
			return [][]byte{wire.Chunk{Seq: 1, Size: 11}.Append(nil, 0, r.channel, true)}
		},
	} {
		t.Run(text, func(t *testing.T) {
			bothEnds(t, func(t *testing.T, r *rig) {
				r.toOnline().peer.Write(frames(r)...)
				if told := r.peer.Farewell(); told.Code != wire.CodeProtocol || !strings.Contains(told.Reason, text) {
					t.Fatalf("the peer is told %+v", told)
				}
				if r.resume(wire.Position{}); r.state() != session.Online || r.Pool.Stats().Buffers != 0 {
					t.Fatalf("afterwards: %v, %+v", r.state(), r.Pool.Stats())
				}
			})
		})
	}
}
