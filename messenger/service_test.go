package messenger_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

func TestMetadata(t *testing.T) {
	onVirtualWires(t, func(t *testing.T, l *lab) {
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			_ = in.Reply(messenger.Message{Front: in.Front, Middle: in.Metadata()})
		}}))
		c := l.start(entity.OSD(1), nodeSpec{}).conn(server)
		front := []byte("front")
		late := messenger.Message{Encode: func(_ entity.Features, m *messenger.Message) error { m.Front = front; return nil }}
		for _, metadata := range []string{"first, before the features are known", "", strings.Repeat("m", 4070)} {
			for _, msg := range []messenger.Message{late, {Front: front}} {
				reply, err := c.CallWith(l.ctx, msg, messenger.Op{Metadata: []byte(metadata)})
				l.must(err)
				want := metadata
				if l.onMsgr2() {
					want = ""
				}
				if string(reply.Front) != "front" || string(reply.Middle) != want {
					t.Errorf("the dispatcher saw the front %q and the metadata %q", reply.Front, reply.Middle)
				}
				reply.Release()
			}
		}
		_, err := c.CallWith(l.ctx, messenger.Message{}, messenger.Op{Metadata: make([]byte, 4071)})
		l.wantError(err, xio.ErrNotSent, xio.ErrTooLarge)
	})
}

func TestErrorCode(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		want := xio.RemoteError{Code: 2, Text: "no such object", Data: "name"}
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) { _ = in.Fail(&want) }}))
		_, err := l.start(entity.OSD(1), nodeSpec{}).conn(server).Call(l.ctx, messenger.Message{})
		if got, _ := errors.AsType[*xio.RemoteError](err); got == nil || *got != want {
			t.Errorf("got %#v", err)
		}
	})
}

func TestFailFastForOneCall(t *testing.T) {
	onVirtualWires(t, func(t *testing.T, l *lab) {
		spec := withPolicy(messenger.LosslessPeer())
		spec.Dispatcher.Message = func(in *messenger.Received) {
			if in.Type == 1 {
				_ = in.Reply(messenger.Message{})
			}
		}
		server, client := l.start(entity.OSD(0), spec), l.start(entity.OSD(1), spec)
		c, hasty := client.connect(server), make(chan error, 1)
		l.must(c.Start(l.ctx, messenger.Message{Type: 2}, messenger.Op{FailFast: true, OnReply: func(_ *messenger.Received, err error) { hasty <- err }}))
		synctest.Wait()
		l.network.SetFaults(l.host(server.peer.Name), l.host(client.peer.Name), xiotest.Faults{Refuse: true})
		l.cut(client, server)
		l.wantError(<-hasty, xio.ErrOutcomeUnknown, xio.ErrUnreachable)
		_, err := c.CallWith(l.ctx, messenger.Message{Type: 1}, messenger.Op{FailFast: true})
		l.wantError(err, xio.ErrNotSent, xio.ErrUnreachable)

		l.network.SetFaults(l.host(server.peer.Name), l.host(client.peer.Name), xiotest.Faults{})
		for _, failFast := range []bool{false, true} {
			reply, err := c.CallWith(l.ctx, messenger.Message{Type: 1}, messenger.Op{FailFast: failFast})
			l.must(err)
			reply.Release()
		}
	})
}
