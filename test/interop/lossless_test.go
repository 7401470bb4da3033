package interop

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
	"github.com/goxio/goxio/xio"
)

// A gate holds connections back while it is shut.
type gate struct {
	shut    atomic.Bool
	waiting atomic.Int32
}

// A switchboard is loopback TCP on which a test can cut connections, lose what
// arrives on them, and hold back the dials of either end.
type switchboard struct {
	t            *testing.T
	ours, theirs gate

	mu   sync.Mutex
	live []*line
}

type line struct {
	net.Conn
	deaf, lost atomic.Bool
}

func (l *line) Read(p []byte) (int, error) {
	for {
		n, err := l.Conn.Read(p)
		if err != nil || !l.deaf.Load() {
			return n, err
		}
		if n > 100 { // More than an ack.
			l.lost.Store(true)
		}
	}
}

func (s *switchboard) pass(ctx context.Context, g *gate) {
	g.waiting.Add(1)
	defer g.waiting.Add(-1)
	for g.shut.Load() && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}

func (s *switchboard) connect(c net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live = append(s.live, &line{Conn: c})
	return s.live[len(s.live)-1], nil
}

func (s *switchboard) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	s.pass(ctx, &s.ours)
	return s.connect(new(net.Dialer).DialContext(ctx, network, address))
}

func (s *switchboard) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	l, err := new(net.ListenConfig).Listen(ctx, network, address)
	return gatedListener{l, s}, err
}

type gatedListener struct {
	net.Listener
	board *switchboard
}

func (l gatedListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err == nil {
		l.board.pass(l.board.t.Context(), &l.board.theirs)
	}
	return l.board.connect(c, err)
}

func (s *switchboard) each(f func(*line)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.live {
		f(l)
	}
}

func (s *switchboard) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.live {
		l.Close()
	}
	s.live = nil
}

// A monitorPeer has a lossless session with a real monitor, which answers each ping.
type monitorPeer struct {
	t       *testing.T
	board   *switchboard
	conn    *messenger.Conn
	log     *observer.ObservedLogs
	pings   uint64
	replies atomic.Uint64
}

// newMonitorPeer binds an address that sorts before the monitor's, or after it.
func newMonitorPeer(t *testing.T, lab *cephlab.Lab, lower bool) *monitorPeer {
	name := cephx.Name{Type: entity.TypeMon}
	conf := must(cephconf.Load(lab.Conf, name))
	core, log := observer.New(xio.TraceLevel)
	p := &monitorPeer{t: t, board: &switchboard{t: t}, log: log}
	endpoint := must(xio.New(xio.Config{Network: p.board}))
	t.Cleanup(func() { endpoint.Close() })
	m := newMessenger(t, messenger.Config{
		Name: entity.Mon(entity.Unnumbered), Auth: must(cephx.NewStore(name, must(conf.Key()))), Endpoint: endpoint, Logger: zap.New(core),
		Ceph: messenger.CephTimeouts{Handshake: patience},
		Dispatcher: messenger.Dispatcher{
			Fast: func(in *messenger.Received) bool {
				if n := p.replies.Add(1); in.Type != typePing || in.Seq != n {
					t.Errorf("message %d has type %d and seq %d", n, in.Type, in.Seq)
				}
				return true
			},
			RemoteReset: func(_ *messenger.Conn, err error) { t.Errorf("the session was reset: %v", err) },
		},
	}, messenger.LosslessPeerReuse())
	monitor := must(conf.Monitors())[0]
	host := monitor[0].Scheme() + ":127.0.0.1:"
	if !lower {
		check(t, m.Bind(t.Context(), host+"0/1"))
	}
	for port := 19999; len(m.Addrs()) == 0; port-- { // The lab's ports start at 20000.
		if err := m.Bind(t.Context(), fmt.Sprint(host, port)); port == 19900 {
			t.Fatal(err)
		}
	}
	p.conn = must(m.Connect(testContext(t), messenger.Peer{Name: entity.Mon(0), Addrs: monitor}))
	return p
}

func (p *monitorPeer) ping(n int) {
	for range n {
		check(p.t, p.conn.Send(p.t.Context(), messenger.Message{Type: typePing, Version: 1}))
		p.pings++
	}
}

func (p *monitorPeer) awaitReplies() {
	p.t.Helper()
	eventually(p.t, "replies", func() bool { return p.replies.Load() >= p.pings })
}

// count returns how often the trace has an event with a field's value.
func (p *monitorPeer) count(event, field string, value any) int {
	return p.log.FilterMessage(event).Filter(func(e observer.LoggedEntry) bool { return e.ContextMap()[field] == value }).Len()
}

// cross cuts the link with messages unacknowledged in both directions, and holds both ends' dials.
func (p *monitorPeer) cross() {
	p.board.each(func(l *line) { l.deaf.Store(true) })
	p.ping(3)
	eventually(p.t, "a lost reply", func() (lost bool) {
		p.board.each(func(l *line) { lost = lost || l.lost.Load() })
		return lost
	})
	p.board.ours.shut.Store(true)
	p.board.theirs.shut.Store(true)
	p.board.cut()
	eventually(p.t, "both dials", func() bool { return p.board.ours.waiting.Load() > 0 && p.board.theirs.waiting.Load() > 0 })
}

// race lets the dial from the higher address arrive first, which must be told to wait.
func (p *monitorPeer) race(lower bool) {
	winner, loser, waitEvent := &p.board.ours, &p.board.theirs, "msgr2 frame sent"
	if !lower {
		winner, loser, waitEvent = loser, winner, "msgr2 frame received"
	}
	waits, wins := p.count(waitEvent, "tag", "WAIT"), p.count("msgr2 link up", "dialled", lower)
	p.cross()
	loser.shut.Store(false)
	eventually(p.t, "WAIT", func() bool { return p.count(waitEvent, "tag", "WAIT") > waits })
	loser.shut.Store(true)
	winner.shut.Store(false)
	p.awaitReplies()
	loser.shut.Store(false)
	if p.count("msgr2 link up", "dialled", lower) == wins {
		p.t.Error("the dial from the lower address did not win")
	}
}

func (p *monitorPeer) cutLinks(n int) {
	for cut := range n {
		p.ping(1 + cut%7)
		p.board.cut()
		p.ping(cut % 3)
		p.awaitReplies()
		check(p.t, p.conn.Ping(testContext(p.t))) // So that the next cut finds a link.
	}
}

func (p *monitorPeer) finish(cuts uint64) {
	// A repeated ping would have had a reply of its own by the time this one has.
	p.ping(1)
	p.awaitReplies()
	check(p.t, p.conn.Flush(testContext(p.t)))
	check(p.t, p.conn.Ping(testContext(p.t)))
	status := p.conn.Snapshot()
	if p.replies.Load() != p.pings || status.Reconnects < cuts {
		p.t.Errorf("%d pings had %d replies, over %d reconnects", p.pings, p.replies.Load(), status.Reconnects)
	}
	up := "msgr" + status.Transport[1:] + " link up"
	p.t.Logf("%d pings and replies; %d links that we dialled, %d that the monitor did", p.pings, p.count(up, "dialled", true), p.count(up, "dialled", false))
}

const quickRedials = "ms_initial_backoff = 0.01\nms_max_backoff = 0.5\nms_connection_ready_timeout = 180"

func TestLosslessSessionWithARealMonitor(t *testing.T) {
	t.Parallel()
	lab := cephlab.Start(t, cephlab.Options{NoOSD: true, Conf: quickRedials})
	for _, lower := range []bool{true, false} {
		t.Run(fmt.Sprint("our address is lower: ", lower), func(t *testing.T) {
			p := newMonitorPeer(t, lab, lower)
			p.cutLinks(100)
			for range 5 {
				p.race(lower)
			}
			p.finish(100)
		})
	}
}
