package xio_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// Acks that are not urgent wait for up to a second. Time stands still here unless somebody waits for one.
func TestAFullSendQueueDoesNotWaitForALazyAck(t *testing.T) {
	const calls = 20
	for name, queues := range map[string]struct{ client, server int64 }{"requests": {client: 1}, "replies": {server: 1}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := xiotest.NewNetwork(1)
				h := echoing
				if queues.client > 0 { // no reply may stand in for the ack
					h = xio.Handler{Message: func(r *xio.Request) { <-r.Context().Done() }}
				}
				listen(t, endpoint(t, xio.Config{Network: network.Host("osd"), SendQueueBytes: queues.server}), h, "tcp://:7000")
				s := dial(t, endpoint(t, xio.Config{Network: network.Host("client"), SendQueueBytes: queues.client}), "tcp://osd:7000")
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var answered sync.WaitGroup
				start := time.Now()
				for range calls {
					answered.Add(1)
					must(t, s.Start(ctx, xio.Message{}, xio.Op{OnReply: func(*xio.Reply, error) { answered.Done() }}))
				}
				if queues.server > 0 {
					answered.Wait()
				}
				if took := time.Since(start); took > 0 {
					t.Errorf("%d calls took %v", calls, took)
				}
			})
		})
	}
}

func TestALargeCallThatFillsTheSendQueueIsAcknowledgedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := xiotest.NewNetwork(1)
		silent := xio.Handler{Message: func(r *xio.Request) { <-r.Context().Done() }}
		listen(t, endpoint(t, xio.Config{Network: network.Host("osd")}), silent, "tcp://:7000")
		s := dial(t, endpoint(t, xio.Config{Network: network.Host("client"), SendQueueBytes: 64 << 10}), "tcp://osd:7000")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		start := time.Now()
		must(t, s.Start(ctx, xio.Message{Data: xio.Plain(make([]byte, 100<<10))}, xio.Op{OnReply: func(*xio.Reply, error) {}}))
		if must(t, s.Writable(ctx)); time.Since(start) > 0 {
			t.Errorf("there was room again after %v", time.Since(start))
		}
	})
}
