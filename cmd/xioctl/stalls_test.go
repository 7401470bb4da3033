package main

import (
	"context"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// A stage is two endpoints on virtual time. They are made from its configurations, by open.
type stage struct {
	t              *testing.T
	network        *xiotest.Network
	server, client xio.Config
}

func (s *stage) endpoint(cfg xio.Config) *xio.Endpoint {
	e := must(xio.New(cfg))
	s.t.Cleanup(func() { e.Close() })
	return e
}

func (s *stage) open(h xio.Handler) *xio.Session {
	must(s.endpoint(s.server).Listen(s.t.Context(), h, "tcp://osd:7000"))
	return must(s.endpoint(s.client).Open(xio.DialConfig{}, "tcp://osd:7000"))
}

// outOfFiles is a network whose listeners fail as those of a process at its limit do.
type outOfFiles struct{ xio.Network }

func (n outOfFiles) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	l, err := n.Network.Listen(ctx, network, address)
	return failingListener{l}, err
}

type failingListener struct{ net.Listener }

func (l failingListener) Accept() (net.Conn, error) {
	if _, err := l.Listener.Accept(); err != nil {
		return nil, err
	}
	return nil, os.NewSyscallError("accept4", syscall.EMFILE)
}

// at matches a line in the summary of one end.
func at(who, line string) string { return `(?m)^\w+.* ` + who + ` \w+,.*\n(  .*\n)*  ` + line }

func waitAt(who, what, setting string) string {
	return at(who, `\w+ wait +\S+ waited at least \S+ for `+what+`, and the logs show no end to it; see .*`+setting)
}

var stalls = map[string]struct {
	stall     func(*stage)
	says      []string
	traceOnly bool
}{
	"a full throttle": {
		stall: func(s *stage) {
			throttled := hoard
			throttled.Throttle = xio.NewThrottle(3, 0)
			send(s.t, s.open(throttled), 5, 1024)
		},
		says: []string{waitAt("server", "throttle", "Handler.Throttle")},
	},
	"a missing Release of small requests": {
		stall: func(s *stage) {
			s.server.MaxWindow = 64 << 10
			send(s.t, s.open(hoard), 32, 4<<10)
		},
		says: []string{waitAt("server", "release", "missing Release"), waitAt("client", "peer's window", "MaxWindow")},
	},
	"a missing Release of large requests": {
		stall: func(s *stage) {
			s.server.MaxHeldBytes = 128 << 10
			send(s.t, s.open(hoard), 4, 64<<10)
		},
		says: []string{waitAt("server", "held bytes", "missing Release"), waitAt("client", "peer's grant", "MaxHeldBytes")},
	},
	"a missing Release of replies": {
		stall: func(s *stage) {
			s.client.MaxWindow = 64 << 10
			session := s.open(echo)
			go func() {
				for err := error(nil); err == nil; {
					_, err = session.Call(s.t.Context(), payload(4<<10))
				}
			}()
		},
		says: []string{waitAt("client", "release", "missing Release")},
	},
	"an exhausted pool": {
		stall: func(s *stage) {
			pool := must(mempool.New(mempool.Config{Limit: 2 << 20}))
			s.t.Cleanup(func() { pool.Close() })
			s.t.Cleanup(must(pool.TryGet(2 << 20)).Release)
			s.server.Pool = pool
			send(s.t, s.open(hoard), 2, 64<<10) // the first lands outside the pool
		},
		says: []string{waitAt("server", "pool", "Config.Pool"), waitAt("client", "peer's grant", "Config.Pool")},
	},
	"a silent peer": {
		stall: func(s *stage) {
			session := s.open(echo)
			call(s.t, session, 64)
			s.network.SetFaults("client", "osd", xiotest.Faults{Stall: true})
			callLater(s.t, session)
		},
		says: []string{at("client", `first fault +\S+ link lost: the peer did not answer: nothing heard for`)},
	},
	"a failing accept": {
		stall: func(s *stage) {
			s.server.Network = outOfFiles{s.server.Network}
			callLater(s.t, s.open(echo))
		},
		says: []string{at("server", `first fault +\S+ accept failed: .*too many open files`), at("client", `first fault +\S+ path failed: .*did not answer`)},
	},
	"a peer that is not there": {
		stall: func(s *stage) { callLater(s.t, must(s.endpoint(s.client).Open(xio.DialConfig{}, "tcp://osd:7000"))) },
		says:  []string{waitAt("client", "link", "ResumeWindow")}, traceOnly: true,
	},
	"a stream that nobody reads": {
		stall: func(s *stage) {
			stream := must(s.open(xio.Handler{Stream: func(*xio.Stream) {}}).OpenStream(s.t.Context(), nil))
			go func() { _, _ = stream.Write(make([]byte, 64<<10)) }()
		},
		says: []string{waitAt("client", "stream's window", "reader")}, traceOnly: true,
	},
	"a stream that nobody closes": {
		stall: func(s *stage) {
			s.server.MaxStreams = 1
			session := s.open(xio.Handler{Stream: func(*xio.Stream) {}})
			must(session.OpenStream(s.t.Context(), nil))
			go func() { _, _ = session.OpenStream(s.t.Context(), nil) }()
		},
		says: []string{waitAt("client", "streams", "MaxStreams")}, traceOnly: true,
	},
}

func TestTraceNamesTheCauseOfEachStall(t *testing.T) {
	t.Parallel()
	for name, c := range stalls {
		for levelName, level := range map[string]zapcore.Level{"trace": xio.TraceLevel, "warn": zapcore.WarnLevel} {
			if c.traceOnly && level != xio.TraceLevel {
				continue
			}
			t.Run(name+" at "+levelName, func(t *testing.T) {
				var logs [2]string
				synctest.Test(t, func(t *testing.T) {
					var serverLog, clientLog lockedBuffer
					s := &stage{t: t, network: xiotest.NewNetwork(1)}
					s.server = xio.Config{Name: "server", Network: s.network.Host("osd"), Logger: xio.NewLogger(&serverLog, level)}
					s.client = xio.Config{Name: "client", Network: s.network.Host("client"), Logger: xio.NewLogger(&clientLog, level)}
					c.stall(s)
					time.Sleep(20 * time.Second)
					logs = [2]string{serverLog.String(), clientLog.String()}
				})
				_, text := xioctl(t, "trace", "--summary", writeLog(t, logs[0]), writeLog(t, logs[1]))
				expect(t, text, c.says...)
			})
		}
	}
}
