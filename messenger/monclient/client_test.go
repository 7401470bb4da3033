package monclient

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
)

// These tests play a monitor that fails at a chosen moment. Real ones are in test/interop.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// startMonitor sends monMap, or else a good map, and leaves all other requests to handle.
func startMonitor(t *testing.T, monMap []byte, handle func(*messenger.Received)) Config {
	var addrs atomic.Value
	m := must(messenger.New(messenger.Config{Name: entity.Mon(0), AllowUnauthenticated: true, Dispatcher: messenger.Dispatcher{
		Message: func(in *messenger.Received) {
			if in.Type != typeSubscribe || !strings.Contains(string(in.Front), "\x06\x00\x00\x00monmap") {
				handle(in)
			} else if monMap != nil {
				_ = in.Reply(messenger.Message{Type: typeMonMap, Front: monMap})
			} else {
				_ = in.Reply(messenger.Message{Type: typeMonMap, Front: cephlab.MonMapMessage(fsid, 1, addrs.Load().(entity.AddrVec))})
			}
		},
	}}))
	t.Cleanup(func() { m.Close() })
	m.SetDefaultPolicy(messenger.StatelessServer())
	if err := m.Bind(t.Context(), "v2:127.0.0.1:0"); err != nil {
		t.Fatal(err)
	}
	addrs.Store(m.Addrs())
	return Config{Monitors: []entity.AddrVec{m.Addrs()}, Timeout: time.Minute}
}

func connect(t *testing.T, cfg Config) *Client {
	c := must(Connect(soon(t), cfg))
	t.Cleanup(func() { c.Close() })
	return c
}

func TestConnectReportsADuplicateAddress(t *testing.T) {
	a := entity.MustParseAddr("v1:127.0.0.1:1")
	if _, err := Connect(t.Context(), startMonitor(t, oldestMapMessage(a, a), nil)); !errors.Is(err, errBadMap) {
		t.Errorf("got %v", err)
	}
}

func TestCommandInFlightAtAFailover(t *testing.T) {
	var received atomic.Int32
	c := connect(t, startMonitor(t, nil, func(in *messenger.Received) {
		if received.Add(1)%3 != 0 {
			in.Conn().MarkDown()
			return
		}
		_ = in.Reply(messenger.Message{Type: typeCommandAck, Data: in.Data, Front: denc.Encode(func(e *denc.Encoder) {
			encodePaxos(e)
			e.I32(-17)
			e.Text("it exists")
		})})
	}))
	if _, err := c.Command(t.Context(), Command{Prefix: "once"}); !errors.Is(err, messenger.ErrOutcomeUnknown) || received.Load() != 1 {
		t.Errorf("got %v after %d tries", err, received.Load())
	}
	reply, err := c.Command(t.Context(), Command{Prefix: "again", Input: []byte("echo"), Repeatable: true})
	if !errors.As(err, new(*CommandError)) || reply.Errno != -17 || reply.Status != "it exists" || string(reply.Output) != "echo" || received.Load() != 3 {
		t.Errorf("got %+v, %v after %d tries", reply, err, received.Load())
	}
	c.Close()
	if _, err := c.Command(t.Context(), Command{Prefix: "late"}); !errors.Is(err, messenger.ErrNotSent) || !errors.Is(err, messenger.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

// osdMapMessage holds one epoch, from a monitor whose history starts at oldest.
func osdMapMessage(oldest, epoch uint32, incremental bool) []byte {
	return denc.Encode(func(e *denc.Encoder) {
		e.UUID(fsid)
		for _, here := range []bool{incremental, !incremental} {
			if !here {
				e.U32(0)
				continue
			}
			e.U32(1)
			e.U32(epoch)
			e.Text("map")
		}
		e.U32(oldest)
	})
}

func TestSubscriptionSkipsOnlyWhatWasTrimmed(t *testing.T) {
	var cut atomic.Bool
	c := connect(t, startMonitor(t, nil, func(in *messenger.Received) {
		d := denc.NewDecoder(in.Front)
		_, _ = d.U32(), d.Text()
		var answers [][]byte
		switch from := uint32(d.U64()); {
		case from == 3 && !cut.Swap(true):
			in.Conn().MarkDown()
		case from == 4:
			answers = [][]byte{osdMapMessage(7, 7, false)}
		default: // A repeat and a leap, before what was asked for.
			answers = [][]byte{osdMapMessage(1, from-1, true), osdMapMessage(1, 50, false), osdMapMessage(1, from, true)}
		}
		for _, front := range answers {
			_ = in.Reply(messenger.Message{Type: typeOSDMap, Front: front})
		}
	}))
	var epochs []uint32
	for u, err := range c.Subscribe(t.Context(), OSDMaps, 2) {
		if epochs = append(epochs, u.Epoch); err != nil || len(epochs) == 4 {
			break
		}
		for _, err := range c.Subscribe(t.Context(), OSDMaps, 0) {
			if err == nil || !strings.Contains(err.Error(), "has one already") {
				t.Fatalf("a second subscription: %v", err)
			}
		}
	}
	if !slices.Equal(epochs, []uint32{2, 3, 7, 8}) {
		t.Errorf("got %v", epochs)
	}
}

func TestSubscriptionEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := connect(t, startMonitor(t, nil, func(*messenger.Received) { cancel() }))
	var last error
	for _, last = range c.Subscribe(ctx, FSMaps, 0) {
		continue
	}
	if !errors.Is(last, context.Canceled) {
		t.Errorf("got %v", last)
	}
}
