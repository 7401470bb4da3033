package messenger_test

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"reflect"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

func TestCallCarriesHeaderPartsAndFooter(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *lab) {
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(1), nodeSpec{})
		c, noise := client.conn(server), transporttest.Noise(3<<20)
		sum := func(p []byte) uint32 { return crc32.Checksum(p, crc32.MakeTable(crc32.Castagnoli)) }
		for _, size := range [][4]int{{0, 0, 0, 0}, {9, 0, 0, 0}, {0, 7, 0, 1}, {0, 0, 64, 0}, {100, 3, 4096, 77}, {70_000, 1, 1 << 20, 1<<20 + 1}} {
			sent := messenger.Message{
				Tid: 77, Type: 42, Priority: 200, Version: 8, CompatVersion: 3, DataOffset: 512,
				Front: noise[:size[0]], Middle: noise[1:][:size[1]], Data: xio.Plain(noise[2:][:size[2]], noise[3:][:size[3]]),
			}
			reply, err := c.Call(l.ctx, sent)
			l.must(err)
			got := reply.Message
			if !bytes.Equal(got.Front, sent.Front) || !bytes.Equal(got.Middle, sent.Middle) ||
				!bytes.Equal(got.DataBytes(), sent.DataBytes()) || len(got.Data) != 2 || len(got.Data[0].Bytes) != size[2] {
				t.Errorf("parts of sizes %v came back changed", size)
			}
			want := messenger.Footer{FrontCRC: sum(sent.Front), MiddleCRC: sum(sent.Middle), DataCRC: sum(sent.DataBytes()), Flags: messenger.FooterComplete}
			if l.transport == "shm" {
				want = messenger.Footer{Flags: messenger.FooterComplete | messenger.FooterNoCRC}
			}
			if footer := reply.Footer(); footer != want {
				t.Errorf("sizes %v: the footer is %+v, want %+v", size, footer, want)
			}
			got.Front, got.Middle, got.Data, sent.Front, sent.Middle, sent.Data = nil, nil, nil, nil, nil, nil
			if !reflect.DeepEqual(got, sent) {
				t.Errorf("the header came back as %+v, want %+v", got, sent)
			}
			reply.Release()
		}
	})
}

func TestAnswersComeInAnyOrderByReplyOrByTid(t *testing.T) {
	eachWire(t, func(t *testing.T, l *lab) {
		const calls = 40
		var k keeper
		server, client := l.start(entity.OSD(0), k.spec(messenger.StatefulServer())), l.start(entity.Client(1), nodeSpec{})
		var callers sync.WaitGroup
		for _, n := range numbers(1, calls) {
			callers.Go(func() {
				reply, err := client.conn(server).Call(l.ctx, numbered(n, 0))
				if err != nil || numberOf(reply) != n+100 {
					t.Errorf("call %d got the wrong answer, or %v", n, err)
					return
				}
				reply.Release()
			})
		}
		l.eventually("every call has arrived", func() bool { return k.seen() == calls })
		for i := calls - 1; i >= 0; i-- {
			in := k.held[i]
			conn, answer := in.Conn(), numbered(numberOf(in)+100, 0)
			switch answer.Tid = in.Tid; i % 3 {
			case 0:
				l.must(in.Reply(answer))
				in.Release()
			case 1:
				l.must(conn.Send(l.ctx, answer))
				in.Release()
			default:
				in.Release()
				l.must(conn.Send(l.ctx, answer))
			}
		}
		callers.Wait()
		client.wantReceived()
	})
}

func TestCallEndsWithItsContextAndTellsTheHandler(t *testing.T) {
	eachTransport(t, func(_ *testing.T, l *lab) {
		started, told := make(chan struct{}), make(chan struct{})
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			close(started)
			<-in.Context().Done()
			close(told)
		}}))
		c := l.start(entity.Client(1), nodeSpec{}).conn(server)
		ctx, cancel := context.WithCancel(l.ctx)
		go func() { <-started; cancel() }()
		_, err := c.Call(ctx, numbered(1, 0))
		l.wantError(err, messenger.ErrOutcomeUnknown, context.Canceled)
		<-told
		_, err = c.Call(ctx, numbered(2, 0))
		l.wantError(err, messenger.ErrNotSent, context.Canceled)
	})
}

func TestCallThatNeverLeftIsNotSentAndNamesTheFault(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		server := l.start(entity.OSD(0), nodeSpec{})
		server.kill()
		c := l.start(entity.Client(1), nodeSpec{}).conn(server)
		ctx, cancel := context.WithTimeout(l.ctx, time.Second)
		defer cancel()
		_, err := c.Call(ctx, numbered(1, 0))
		l.wantError(err, messenger.ErrNotSent, context.DeadlineExceeded)
		l.wantText(err, "refused")
		if s := c.Snapshot(); s.Queued != 0 || s.Calls != 0 {
			t.Errorf("the call left something behind: %+v", s)
		}
		server = server.restart()
		l.must(<-l.receipt(c, numbered(2, 0)))
		server.wantReceived(2)
	})
}

func TestFailedAndUnhandledCalls(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			l.must(in.Fail(errors.New("disk on fire")))
		}}))
		c := l.start(entity.Client(1), nodeSpec{}).conn(server)
		_, err := c.Call(l.ctx, numbered(1, 0))
		if _, ok := errors.AsType[*xio.RemoteError](err); !ok {
			t.Errorf("got %v, want a RemoteError", err)
		}
		l.wantText(err, "disk on fire")

		deaf, err := messenger.New(messenger.Config{Name: entity.Mon(0), Endpoint: server.Endpoint(), AllowUnauthenticated: true})
		l.must(err)
		defer deaf.Close()
		l.must(deaf.Bind(l.ctx, "tcp://osd.0:7001"))
		c, err = l.start(entity.Client(2), nodeSpec{}).Conn(messenger.Peer{Name: deaf.Name(), Addrs: deaf.Addrs()})
		l.must(err)
		l.must(c.Ping(l.ctx))
		_, err = c.Call(l.ctx, messenger.Message{Type: 9})
		l.wantText(err, "no dispatcher takes messages of type 9")
	})
}

func TestQueuedMessagesOwnTheirBytes(t *testing.T) {
	eachWire(t, func(t *testing.T, l *lab) {
		var k keeper
		server, client := l.start(entity.OSD(0), k.spec(messenger.LosslessPeer())), l.start(entity.Client(1), nodeSpec{})
		buffer, err := client.Pool().Get(l.ctx, 5)
		l.must(err)
		copy(buffer.Bytes(), "pool.")
		plain := []byte("front data.")
		l.must(client.SendTo(l.ctx, server.peer, messenger.Message{Front: plain[:5], Data: []mempool.Segment{{Bytes: plain[6:]}, buffer.Segment()}}))
		clear(plain)
		buffer.Release()
		l.eventually("the message has arrived", func() bool { return k.seen() == 1 })
		defer k.release()
		if in := k.held[0]; string(in.Front) != "front" || string(in.DataBytes()) != "data.pool." {
			t.Errorf("got %q and %q", in.Front, in.DataBytes())
		}
	})
}

func TestDataIsAlignedOnRequest(t *testing.T) {
	eachWire(t, func(t *testing.T, l *lab) {
		spec := dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			if at := uintptr(unsafe.Pointer(&in.Data[0].Bytes[0])); at%4096 != 0 {
				t.Errorf("%d bytes of data start at %#x", in.DataLen(), at)
			}
		}})
		spec.AlignData = true
		c := l.start(entity.Client(1), nodeSpec{}).conn(l.start(entity.OSD(0), spec))
		for _, size := range []int{512, 4096, 1 << 20} {
			l.must(<-l.receipt(c, numbered(1, size)))
		}
	})
}

func TestSecondReleasePanics(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		reply, err := l.start(entity.Client(1), nodeSpec{}).conn(l.start(entity.OSD(0), nodeSpec{})).Call(l.ctx, numbered(1, 0))
		l.must(err)
		time.Sleep(time.Millisecond) // virtual: lets the delivering goroutine let go
		reply.Release()
		defer func() {
			if recover() == nil {
				t.Error("a second Release went unnoticed")
			}
		}()
		reply.Release()
	})
}

// echoLoop keeps asynchronous calls in flight against a fast dispatcher.
func echoLoop(l *lab, size, depth int) (run func(calls int)) {
	server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Fast: func(in *messenger.Received) bool {
		return in.Reply(messenger.Message{Front: in.Front}) == nil
	}}))
	c := l.start(entity.Client(1), nodeSpec{}).connect(server)
	msg, done := numbered(1, size), make(chan error, depth)
	var left sync.Mutex
	var toStart int
	var op messenger.Op
	op = messenger.Op{NoWait: true, OnReply: func(_ *messenger.Received, err error) {
		left.Lock()
		toStart--
		more := toStart >= 0
		left.Unlock()
		if err == nil && more {
			if err = c.Start(l.ctx, msg, op); err == nil {
				return
			}
		}
		done <- err
	}}
	return func(calls int) {
		toStart = calls - depth
		for range depth {
			l.must(c.Start(l.ctx, msg, op))
		}
		for range depth {
			l.must(<-done)
		}
	}
}

func TestFastPathAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	for _, transport := range labTransports[1:] {
		t.Run(transport, func(t *testing.T) {
			onTransport(t, transport, func(t *testing.T, l *lab) {
				const calls = 10_000
				run := echoLoop(l, 4096, 64)
				if n := testing.AllocsPerRun(2, func() { run(calls) }) / calls; n > 0.02 {
					t.Errorf("%.3f allocations per call, on both ends together", n)
				}
			})
		})
	}
}
