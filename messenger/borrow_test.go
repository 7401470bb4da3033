package messenger_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

var intact, spoilt = bytes.Repeat([]byte{'i'}, 2<<20), bytes.Repeat([]byte{'s'}, 2<<20)

// startInspector answers calls, and fails the test if one has bytes that its caller wrote too late.
func (l *lab) startInspector() *node {
	return l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
		if !bytes.Equal(in.DataBytes(), intact) {
			l.t.Errorf("of %d bytes, %d were read after their call had returned", len(in.DataBytes()), bytes.Count(in.DataBytes(), spoilt[:1]))
		}
		answering(0)(in)
	}}))
}

func callAndSpoil(ctx context.Context, c *messenger.Conn, tid uint64) error {
	data := bytes.Clone(intact)
	defer copy(data, spoilt)
	reply, err := c.Call(ctx, messenger.Message{Type: 1, Tid: tid, Data: xio.Plain(data)})
	reply.Release()
	return err
}

// A checksum that failed would hide late reads behind a resume.
func (l *lab) finishWithoutResume(c *messenger.Conn) {
	l.must(callAndSpoil(l.ctx, c, 0))
	if l.must(c.Flush(l.ctx)); c.Snapshot().Reconnects > 0 {
		l.t.Error("the link failed")
	}
}

func TestSlicesAreFreeWhenACallTimesOut(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		ignoreLateAnswers := messenger.Dispatcher{Message: func(*messenger.Received) {}}
		c := l.start(entity.Client(0), dispatching(ignoreLateAnswers)).connect(l.startInspector())
		together(4, func(int) {
			for limit := 100 * time.Microsecond; limit < 20*time.Millisecond; limit *= 2 {
				if err := callAndSpoil(l.within(limit), c, 0); err != nil {
					l.wantError(err, context.DeadlineExceeded)
				}
			}
		})
		l.finishWithoutResume(c)
	})
}

func TestSlicesAreFreeWhenTheLinkStallsInACall(t *testing.T) {
	for name, end := range map[string]func(*lab, *messenger.Conn, *messenger.Conn){
		"timeout": func(l *lab, c, _ *messenger.Conn) {
			l.wantError(callAndSpoil(l.within(time.Second), c, 0), context.DeadlineExceeded)
		},
		"early answer": func(l *lab, c, back *messenger.Conn) {
			time.AfterFunc(time.Second, func() { l.wantError(back.Send(l.ctx, messenger.Message{Tid: 77}), nil) })
			l.must(callAndSpoil(l.ctx, c, 77))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(_ *testing.T, l *lab) {
				server, client := l.startInspector(), l.start(entity.OSD(1), nodeSpec{})
				c := client.connect(server)
				l.must(callAndSpoil(l.ctx, c, 0)) // so that the next needs no grant
				l.faults(client, server, xiotest.Faults{Stall: true})
				end(l, c, server.conn(client))
				l.faults(client, server, xiotest.Faults{})
				l.finishWithoutResume(c)
			})
		})
	}
}
