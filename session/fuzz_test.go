package session_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/test/sim/script"
)

// A fuzzer reads its input as a list of frames, with right checksums and numbers that are
// mostly plausible, mixed with what an application does. It reconnects whenever a frame ends the link.
type fuzzer struct {
	*rig
	t        *testing.T
	input    []byte
	next     [2]uint64 // the last number sent in each lane
	offset   uint64    // in the large message that is under way
	sum      uint32
	held     []*engine.Incoming
	exposed  uint64
	started  int // operations
	buffers  int
	throttle admission.Throttle
}

func (z *fuzzer) byte() (b byte) {
	if len(z.input) > 0 {
		b, z.input = z.input[0], z.input[1:]
	}
	return b
}

// near is usually n, and otherwise close to it or extreme.
func (z *fuzzer) near(n uint64) uint64 {
	if b := z.byte(); b >= 232 {
		return [...]uint64{n + 1, n - 1, n + 2, 0, 1, 1<<32 - 1, 1 << 63, 1<<64 - 1}[b%8]
	}
	return n
}

func (z *fuzzer) flags(usual ...wire.Flags) wire.Flags {
	if b := z.byte(); b < 244 {
		return usual[int(b)%len(usual)]
	}
	return wire.Flags(z.byte())
}

func (z *fuzzer) size() int { return [...]int{0, 1, 100, 100, 100, 2000, 2000, 9000}[z.byte()%8] }

func (z *fuzzer) buffer(n int) *mempool.Buffer {
	z.buffers++
	return mempool.Wrap(make([]byte, n), func() { z.buffers-- })
}

// The fuzzer is also the link's Lender and Placer.
func (*fuzzer) Alloc(int) *mempool.Buffer                           { return nil }
func (*fuzzer) Lend(*mempool.Buffer, []byte) (transport.Loan, bool) { return transport.Loan{}, false }
func (z *fuzzer) Trusted() bool                                     { return len(z.input)%2 == 0 }
func (*fuzzer) CanPlace(*mempool.Buffer) bool                       { return true }

func (z *fuzzer) Borrow(_ transport.Loan, n int) (*mempool.Buffer, error) {
	if n > 1<<16 {
		return nil, errors.New("no such loan")
	}
	return z.buffer(n), nil
}

func (*fuzzer) Grant(*mempool.Buffer, []byte) (transport.Target, bool) {
	return transport.Target{}, true
}

func (z *fuzzer) Revoke(_ transport.Target, done func()) bool {
	z.After(time.Duration(len(z.input)%20)*time.Millisecond, done)
	return true
}

func (z *fuzzer) frame(t wire.Type) []byte {
	seen := session.Inspect(z.s)
	out, back := seen.Requests, seen.Replies
	lane := z.flags(0, 0, wire.FlagReplies)
	words := func(flags wire.Flags, words ...uint64) []byte {
		for i := range words {
			words[i] = z.near(words[i])
		}
		return script.Words(t, flags, uint32(z.near(uint64(z.channel))), words...)
	}
	switch t {
	case wire.TypeSend, wire.TypeReceipt, wire.TypeCall, wire.TypeReply:
		return z.messageFrame(t, out.Sent)
	case wire.TypeChunk:
		return z.chunkFrame(lane, [...]uint64{out.Received, back.Received}[lane&wire.FlagReplies]+1)
	case wire.TypeAck:
		return words(0, out.Sent, back.Sent, uint64(z.byte())<<10, uint64(z.byte())<<10, out.Acknowledged)
	case wire.TypeGrant:
		return words(lane|z.flags(0, wire.FlagPlaced), [...]uint64{out.Sent, back.Sent}[lane&wire.FlagReplies], 0, 0)
	case wire.TypeCancel, wire.TypeProbe:
		return words(z.flags(0, wire.FlagFailed), z.next[0]-uint64(z.byte()%3))
	case wire.TypeWant, wire.TypeYield:
		return words(lane, uint64(z.byte()))
	case wire.TypeRemote:
		return words(0, uint64(z.byte()%8), z.exposed, uint64(z.byte()), uint64(z.byte()), 0, 0)
	}
	position := wire.Position{Received: [2]uint64{z.near(out.Sent), z.near(back.Sent)}, Handled: z.near(0), Credit: [2]uint64{z.near(4000)}}
	terms := wire.Terms{Window: uint32(z.near(4000)), MaxMessage: uint32(z.near(9000)), Required: z.near(0)}
	return script.Control(t, z.flags(0, 0, wire.FlagOpen), z.channel+uint32(z.byte()%4/3), map[string]any{
		"token": peerToken, "epoch": z.near(z.epoch + 1), "position": position, "received": position.Received, "terms": terms,
		"portals": []string{"rdma://peer:2", "bad"}, "addresses": []string{"tcp://peer:3"},
		"last": z.near(z.next[0]), "code": z.byte() % 16,
	})
}

func (z *fuzzer) messageFrame(t wire.Type, lastCall uint64) []byte {
	next := &z.next[t/wire.TypeReply]
	*next++
	m := wire.Message{
		Type: t, Seq: z.near(*next), Slot: uint32(z.near(uint64(z.byte() % 2))), Detail: uint32(z.near(lastCall)),
		Flags: z.flags(0, 0, 0, wire.FlagAnnounced, wire.FlagAnnounced, wire.FlagLent, wire.FlagFailed),
	}
	if z.byte()%8 == 7 {
		m.Flags = wire.FlagVoid
		return z.message(m)
	}
	if z.byte()%4 == 3 {
		return z.message(m, z.size(), z.size())
	}
	return z.message(m, z.size())
}

func (z *fuzzer) chunkFrame(lane wire.Flags, seq uint64) []byte {
	flags := lane | z.flags(0, 0, wire.FlagPlaced, wire.FlagRemote)
	if z.byte()%4 > 0 {
		z.offset, z.sum = 0, 0
	}
	if flags&wire.FlagRemote != 0 {
		seq = z.exposed
	}
	body := make([]byte, z.size())
	chunk := wire.Chunk{Seq: z.near(seq), Offset: z.near(z.offset), Size: uint64(len(body)), Before: z.sum, After: wire.Checksum(z.sum, body)}
	if z.offset, z.sum = z.offset+chunk.Size, chunk.After; flags&wire.FlagPlaced != 0 {
		body = nil
	}
	return append(chunk.Append(nil, flags, z.channel, true), body...)
}

func (z *fuzzer) onMessage(in *engine.Incoming) {
	switch z.byte() % 3 {
	case 0:
		in.Ref().Retain()
		z.held = append(z.held, in)
	case 1:
		_ = in.Ref().Reply(in.Header, in.Data, nil) // only a call takes one
	}
}

func (z *fuzzer) act(choice byte) {
	b := z.buffer(max(z.size(), 1))
	defer b.Release()
	ctx := context.Background()
	if z.byte()%4 == 3 {
		ctx = z.NewContext(time.Duration(z.byte())*time.Millisecond/4, false)
	}
	switch choice % 12 {
	case 0, 1, 2, 3, 4:
		kind := wire.TypeSend + wire.Type(z.byte()%3)
		if z.x.Out.Send(ctx, nil, []mempool.Segment{b.Segment()}, &engine.Op{Type: kind, Callback: z}, false) == nil && kind != wire.TypeSend {
			z.started++
		}
	case 5, 6:
		z.release()
	case 7:
		z.s.Revoke(z.exposed)
		z.exposed, _ = z.s.Expose(b.Segment(), wire.Rights(z.byte()%4)) // 0 if the session has ended
	case 8:
		if z.s.Access(ctx, z.byte()%2 == 0, []core.Transfer{{ID: z.exposed, Local: b.Segment()}}, func(error) {}) == nil {
			z.started++
		}
	case 9:
		z.Run(time.Duration(z.byte()) * 10 * time.Millisecond)
	case 10:
		z.peer.Deaf = !z.peer.Deaf
	default:
		if z.byte()%4 == 3 {
			z.s.Close("", false)
		}
	}
}

func (z *fuzzer) release() {
	held := z.held
	z.held = nil
	for _, in := range held {
		in.Ref().Release()
	}
}

func (z *fuzzer) reconnect() {
	z.peer.Deaf = false
	z.peer.Link.Fail(io.EOF)
	z.Settle()
	seen := session.Inspect(z.s)
	if seen.State == session.Reconnecting && z.byte()%8 < 7 {
		z.resume(wire.Position{Received: [2]uint64{z.near(seen.Requests.Acknowledged), z.near(seen.Replies.Acknowledged)}})
	} else if z.s.Abort(io.EOF); z.byte()%4 < 3 {
		z.toOnline()
	} else {
		z.toSetup()
	}
	seen = session.Inspect(z.s)
	z.next = [2]uint64{seen.Requests.Received, seen.Replies.Received}
}

func (z *fuzzer) checkBounds() {
	const message = wire.MaxHead + wire.MaxBody
	seen, cfg, limits := session.Inspect(z.s), &z.cfg, &z.engine.Limits
	for _, l := range []session.Lane{seen.Requests, seen.Replies} {
		if l.Held < 0 || l.Held > cfg.MaxWindow+message || l.Window > cfg.MaxWindow || l.Window < cfg.Window || l.LargeHeld > limits.MaxHeld ||
			l.QueuedBytes > limits.ReplyBytes+int64(limits.MaxCalls)*message || seen.Unanswered > limits.MaxCalls {
			z.t.Fatalf("out of bounds: %+v", seen)
		}
	}
}

func (z *fuzzer) checkNothingIsLeft() {
	z.s.Abort(io.EOF)
	z.Links.Close(io.EOF)
	z.Settle()
	z.release()
	z.Run(time.Hour)
	accepted, windows := z.table.Usage()
	if links := nexus.Inspect(z.Links); len(links)+accepted+int(windows)+z.buffers+z.Pool.Stats().Buffers+z.Pending() != 0 {
		z.t.Errorf("left: %d links, %d tokens, %d bytes of windows, %d+%d buffers, %d events",
			len(links), accepted, windows, z.buffers, z.Pool.Stats().Buffers, z.Pending())
	}
	if u := z.throttle.Usage(); u.Count+u.Bytes != 0 {
		z.t.Errorf("the throttle has %+v", u)
	}
	if len(z.outcomes) != z.started {
		z.t.Errorf("%d operations have %d outcomes", z.started, len(z.outcomes))
	}
}

func fuzzPeer(t *testing.T, dials bool, input []byte) {
	z := &fuzzer{rig: newRig(t, dials), t: t, input: input[:min(len(input), 4096)]}
	mode := z.byte()
	z.opts = engine.Options{Inline: mode&1 != 0, Align: mode&2 != 0, Place: mode&4 != 0, SendQueue: 8, SendQueueBytes: 30000, Handlers: 2}
	if mode&64 != 0 {
		z.opts.Throttle = &z.throttle
		z.throttle.SetLimits(2, 5000)
	}
	z.handle = z.onMessage
	z.Prepare = func(p *script.Peer) {
		if mode&8 != 0 {
			p.Placer = z
		}
		if mode&48 != 0 {
			p.Lender = z
		}
	}
	z.toOnline()
	var read [][]byte
	for len(z.input) > 0 {
		switch choice := z.byte(); {
		case choice < 80:
			z.act(choice)
		case choice < 160:
			read = append(read, z.frame(wire.TypeSend+wire.Type(choice%5)))
		case choice < 230:
			read = append(read, z.frame(wire.TypeChunk+wire.Type(choice%8)))
		default:
			read = append(read, z.frame(wire.Type(choice-230)))
		}
		if z.byte()%4 == 3 {
			continue
		}
		z.peer.Write(read...)
		if z.checkBounds(); z.peer.Closed || z.state() == session.Closed || z.state() == session.Reconnecting {
			z.reconnect()
		}
		read = nil
	}
	z.checkNothingIsLeft()
}

// FuzzPeer plays a dishonest peer against a live nexus with a session behind it.
func FuzzPeer(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 100 {
		input := make([]byte, 600)
		_, _ = random.Read(input) // it never fails
		f.Add(i%2 == 0, input)
	}
	f.Fuzz(fuzzPeer)
}
