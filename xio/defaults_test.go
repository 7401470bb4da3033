package xio_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// A cluster is two endpoints with the default timers, on a virtual clock.
type cluster struct {
	*xiotest.Network
	client  *xio.Endpoint
	session *xio.Session
	events  chan xio.Event
	log     transcript
}

func inCluster(t *testing.T, h xio.Handler, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{Network: xiotest.NewNetwork(1), events: make(chan xio.Event, 1000)}
		listen(t, endpoint(t, xio.Config{Network: c.Host("osd")}), h, "tcp://:7000")
		c.client = endpoint(t, xio.Config{Network: c.Host("client"), Logger: xio.NewLogger(&c.log, zapcore.InfoLevel)})
		var err error
		c.session, err = c.client.DialWith(t.Context(), xio.DialConfig{Handler: xio.Handler{Event: func(e xio.Event) { c.events <- e }}}, "tcp://osd:7000")
		must(t, err)
		<-c.events
		test(t, c)
	})
}

func TestSilentPeerIsNoticedWithinTenSeconds(t *testing.T) {
	for phase := range 10 { // of the keepalive timer
		inCluster(t, echoing, func(t *testing.T, c *cluster) {
			time.Sleep(time.Minute + time.Duration(phase)*499*time.Millisecond)
			if len(c.events) > 0 {
				t.Fatalf("an idle link had event %+v", <-c.events)
			}
			wantEcho(t, c.session, nil)
			c.SetFaults("client", "osd", xiotest.Faults{Stall: true})
			start := time.Now()
			wantCauses(t, (<-c.events).Err, xio.ErrPeerTimeout)
			if took := time.Since(start); took > 10*time.Second || took < 5*time.Second {
				t.Errorf("noticed after %v", took)
			}
		})
	}
}

func TestOutageWithinTheResumeWindowFailsNoCall(t *testing.T) {
	for _, fault := range []xiotest.Faults{{Stall: true}, {Refuse: true}} {
		inCluster(t, echoing, func(t *testing.T, c *cluster) {
			c.SetFaults("client", "osd", fault)
			c.Cut("client", "osd")
			time.AfterFunc(55*time.Second, func() { c.SetFaults("client", "osd", xiotest.Faults{}) })
			wantEcho(t, c.session, []byte("patient"))
			if lines := strings.Count(c.log.String(), "\n"); lines > 10 {
				t.Errorf("one outage made %d log lines:\n%s", lines, &c.log)
			}
		})
	}
}

func TestResumeWindowIsAMinute(t *testing.T) {
	inCluster(t, echoing, func(t *testing.T, c *cluster) {
		c.SetFaults("client", "osd", xiotest.Faults{Refuse: true})
		c.Cut("client", "osd")
		first, start := (<-c.events).Err, time.Now()
		_, err := c.session.Call(t.Context(), xio.Message{})
		wantCauses(t, err, xio.ErrNotSent, xio.ErrResumeExpired, first)
		if took, tries := time.Since(start), c.session.Snapshot().Paths[0].Failures; took != time.Minute || tries < 30 || tries > 70 {
			t.Errorf("gave up after %v and %d tries", took, tries)
		}
	})
}

// Neither end blames the other for a silence that comes of not reading.
func TestBlockedHandlerIsNoLinkFault(t *testing.T) {
	for _, inline := range []bool{false, true} {
		slow := xio.Handler{Inline: inline, Message: func(r *xio.Request) {
			time.Sleep(time.Minute)
			echoing.Message(r)
		}}
		inCluster(t, slow, func(t *testing.T, c *cluster) {
			wantEcho(t, c.session, []byte("slow"))
			if len(c.events) > 0 {
				t.Errorf("got event %+v", <-c.events)
			}
		})
	}
}

func TestSlowLinkIsNoLinkFault(t *testing.T) {
	inCluster(t, echoing, func(t *testing.T, c *cluster) {
		// 4 KiB a second: each chunk takes longer than any timeout.
		c.SetFaults("client", "osd", xiotest.Faults{Delay: time.Second, Buffer: 4 << 10})
		wantEcho(t, c.session, make([]byte, 600<<10))
		if len(c.events) > 0 {
			t.Errorf("got event %+v", <-c.events)
		}
	})
}

func TestUnusedLinkLingersTenSeconds(t *testing.T) {
	inCluster(t, echoing, func(t *testing.T, c *cluster) {
		must(t, c.session.Close(t.Context()))
		for _, step := range []struct {
			wait  time.Duration
			links int
		}{{9 * time.Second, 1}, {2 * time.Second, 0}} {
			time.Sleep(step.wait)
			if links := len(c.client.Snapshot().Nexuses); links != step.links {
				t.Errorf("%d links, want %d", links, step.links)
			}
		}
	})
}

func TestMessageThatNeverGetsThroughEndsItsSession(t *testing.T) {
	inCluster(t, echoing, func(t *testing.T, c *cluster) {
		c.SetFaults("client", "osd", xiotest.Faults{CutAfter: 20 << 10})
		_, err := c.session.Call(t.Context(), xio.Message{Data: xio.Plain(make([]byte, 64<<10))})
		wantText(t, err, "keeps failing at the same message")
		wantEcho(t, dial(t, c.client, "tcp://osd:7000"), []byte("others are unharmed"))
	})
}

// A directory resolves every name to its present target.
type directory struct {
	*xiotest.Host
	target atomic.Value
}

func (d *directory) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if address == "service:7000" {
		address = d.target.Load().(string)
	}
	return d.Host.DialContext(ctx, network, address)
}

func TestEachTryResolvesTheNameAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := xiotest.NewNetwork(1)
		server, names := endpoint(t, xio.Config{Network: network.Host("osd")}), &directory{Host: network.Host("client")}
		old, err := server.Listen(t.Context(), echoing, "tcp://:1")
		must(t, err)
		listen(t, server, echoing, "tcp://:2")
		names.target.Store("osd:1")
		s := dial(t, endpoint(t, xio.Config{Network: names}), "tcp://service:7000")
		must(t, old.Close())
		network.Cut("client", "osd")
		time.AfterFunc(10*time.Second, func() { names.target.Store("osd:2") })
		wantEcho(t, s, []byte("moved"))
	})
}
