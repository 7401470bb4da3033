package session_test

import (
	"io"
	"math/rand/v2"
	"testing"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/test/sim/script"
)

// A stripeFuzzer plays the dialler of a session with a stripe. Its pieces mostly answer real asks.
type stripeFuzzer struct {
	*fuzzer
	stripe  *script.Peer
	joins   uint64
	asks    map[*script.Peer][]wire.Ask
	parcels uint64 // bytes
}

func (z *stripeFuzzer) stripeFrame(on *script.Peer) []byte {
	z.asks[on] = append(z.asks[on], asksOf(on)...)
	switch choice := z.byte() % 16; {
	case choice < 8 && len(z.asks[on]) > 0:
		ask := z.asks[on][0]
		if z.asks[on] = z.asks[on][1:]; ask.Flags&wire.FlagPlaced != 0 && choice < 3 {
			sum := uint32(z.near(uint64(wire.Checksum(0, make([]byte, ask.Size)))))
			return wire.Chunk{Seq: ask.Seq, Offset: ask.Offset, Size: z.near(ask.Size), After: sum}.Append(nil, wire.FlagPiece|wire.FlagPlaced, 1, true)
		}
		ask.Seq, ask.Offset, ask.Size = z.near(ask.Seq), z.near(ask.Offset), min(z.near(ask.Size), 9000)
		return piece(ask, 0)
	case choice < 10:
		return z.messageFrame(wire.TypeCall, 0)
	case choice < 12:
		ask := wire.Ask{
			Source: wire.Source(z.near(uint64(z.byte() % 3))), Seq: z.near(session.Inspect(z.s).Requests.Sent),
			Offset: z.near(0), Size: z.near(1000), Ahead: z.near(0), Flags: z.flags(0, wire.FlagPlaced, wire.FlagPrompt),
		}
		return ask.Append(nil, 1, true)
	case choice == 12:
		return signal(wire.Signal(z.byte()%8), z.near(z.joins))
	case choice == 13:
		z.parcels += 16000
		return parcel(z.near(1), z.near(z.parcels-16000), int(z.near(16000)))
	default:
		return z.frame(wire.TypeChunk + wire.Type(z.byte()%8))
	}
}

func fuzzStripes(t *testing.T, input []byte) {
	z := &stripeFuzzer{fuzzer: &fuzzer{rig: newRig(t, false), t: t, input: input[:min(len(input), 4096)]}, asks: map[*script.Peer][]wire.Ask{}}
	if z.handle = z.onMessage; z.byte()%2 == 0 {
		z.Prepare = func(p *script.Peer) { p.Placer = z }
	}
	open := wire.Record{Step: wire.StepOpen, ID: 1}
	z.toOnline().peer.Write(open.Append(nil, 1, true))
	for len(z.input) > 0 {
		if z.stripe == nil || z.stripe.Closed {
			z.joins++
			z.stripe = z.join(wire.Join{Token: peerToken, Epoch: z.near(z.epoch), Stripe: z.near(z.joins), Track: z.near(1)})
		}
		switch choice := z.byte(); {
		case choice < 40:
			z.act(choice)
		case choice < 44:
			z.stripe.Link.Fail(io.EOF)
			z.Settle()
		case choice < 70:
			z.next[0]++
			z.peer.Write(z.message(wire.Message{Type: wire.TypeSend, Seq: z.next[0], Flags: wire.FlagAnnounced}, z.size(), 1500))
		case choice < 170:
			z.peer.Write(z.stripeFrame(z.peer))
		default:
			z.stripe.Write(z.stripeFrame(z.stripe))
		}
		if z.checkBounds(); z.peer.Closed || z.state() == session.Closed || z.state() == session.Reconnecting {
			z.stripe.Link.Fail(io.EOF)
			z.reconnect()
			z.parcels = 0
		}
	}
	z.checkNothingIsLeft()
}

// FuzzStripes plays a dishonest peer on the connection in use and on a stripe.
func FuzzStripes(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for range 50 {
		input := make([]byte, 600)
		_, _ = random.Read(input) // it never fails
		f.Add(input)
	}
	f.Fuzz(fuzzStripes)
}
