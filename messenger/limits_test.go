package messenger_test

import (
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

func TestStalledHandshakesAreBoundedAndGiveWayOnEveryWire(t *testing.T) {
	for name, limits := range map[string]xio.Config{
		"connections": {MaxConnections: 8}, "handshakes": {MaxHandshakes: 8}, "both": {MaxConnections: 8, MaxHandshakes: 8},
	} {
		t.Run(name, func(t *testing.T) {
			onVirtualWires(t, func(t *testing.T, l *lab) {
				server := l.start(entity.OSD(0), nodeSpec{endpoint: limits})
				var open atomic.Int64
				for range 50 {
					conn, err := l.network.Host("10.9.9.9").DialContext(l.ctx, "tcp", l.host(server.Name())+":7000")
					l.must(err)
					open.Add(1)
					go func() {
						defer conn.Close()
						_, _ = io.Copy(io.Discard, conn) // any end will do
						open.Add(-1)
					}()
				}
				if synctest.Wait(); open.Load() != 8 {
					t.Errorf("%d stalled connections are kept", open.Load())
				}
				l.call(l.start(entity.Client(0), nodeSpec{}).conn(server), numbered(0, 0), time.Millisecond)
			})
		})
	}
}
