package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/goxio/goxio/session"
)

func TestStreamIsANetConnUnderCuts(t *testing.T) {
	r := newRig(t, tcp)
	p := r.connectStreams(plan{})
	ctx, stop := context.WithCancel(r.ctx)
	cutting := background(func() error {
		for i := 0; ctx.Err() == nil; i++ {
			if time.Sleep(2 * time.Millisecond); p.near.Snapshot().State == session.Online {
				[...]*node{p.client, p.server}[i%2].cut()
			}
		}
		return nil
	})
	p.testConn()
	r.until("the session has resumed", func() bool { return p.near.Snapshot().Reconnects > 0 })
	stop()
	r.must(receive(r, cutting))
	r.must(p.near.Close(r.ctx))
	r.Logf("%d links", p.client.dials.Load())
}
