package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/observe/admin"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

func TestStatusNamesAHandlerThatNeverReturns(t *testing.T) {
	t.Parallel()
	for _, inline := range []bool{false, true} {
		server, client := newNode(t, xio.Config{}), newNode(t, xio.Config{})
		callLater(t, client.dial(server.serve(xio.Handler{Inline: inline, Message: func(*xio.Request) { <-t.Context().Done() }}, loopback)))
		awaitStatus(t, server.socket, `! session \w+ with tcp://\S+ has waited [\d.]+s for a handler to return\n`)
		if !inline { // which also stops acknowledgements
			awaitStatus(t, client.socket, `! session .* for the peer's handlers\n`)
		}
	}
}

var hoard = xio.Handler{Message: func(r *xio.Request) {
	r.Retain()
	r.Finish()
}}

func send(t *testing.T, s *xio.Session, count, size int) {
	for range count {
		if err := s.Send(t.Context(), payload(size)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestStatusShowsEachStripesShare(t *testing.T) {
	t.Parallel()
	server, client := newNode(t, xio.Config{}), newNode(t, xio.Config{})
	uri := server.serve(echo, loopback)
	s := must(client.DialWith(t.Context(), xio.DialConfig{Stripe: true}, uri, uri))
	for s.Snapshot().Stripes[1].BytesOut == 0 {
		must(s.Call(t.Context(), payload(1<<20))).Release()
	}
	for _, socket := range []string{client.socket, server.socket} {
		awaitStatus(t, socket, `STRIPE +STATE +SHARE`, `tcp://\S+ +in use +\d+% `, `tcp://\S+ +up +\d+% +\S+ +\S+ +0`)
	}
}

func TestStatusNamesAFullThrottle(t *testing.T) {
	t.Parallel()
	server, throttled := newNode(t, xio.Config{}), hoard
	throttled.Throttle = xio.NewThrottle(3, 1<<20)
	send(t, newNode(t, xio.Config{}).dial(server.serve(throttled, loopback)), 5, 1024)
	awaitStatus(t, server.socket, `! session .* for room in the throttle \(requests\); its throttle holds 3 of 3 messages, 3KiB of 1MiB`,
		`requests +1 +0 +5 +0 +0 +2 \(\d+s\)`)
	throttled.Throttle.SetLimits(0, 0)
	awaitStatus(t, server.socket, `nothing is stuck`)
}

func TestStatusNamesBuffersThatAreNeverReleased(t *testing.T) {
	t.Parallel()
	for _, size := range []int{4 << 10, 1 << 20} { // they fill the window, and MaxHeldBytes
		server, client := newNode(t, xio.Config{MaxWindow: 32 << 10, MaxHeldBytes: 4 << 20}), newNode(t, xio.Config{})
		send(t, client.dial(server.serve(hoard, loopback)), 16, size)
		awaitStatus(t, server.socket, `! session .* for the application to release messages \(requests\); [\d.]+[KM]iB are unreleased, the oldest for [\d.]+s`)
		awaitStatus(t, client.socket, `! session .* for (credit in the peer's window|the peer's grant)`)
	}
	pool := must(mempool.New(mempool.Config{Limit: 2 << 20}))
	t.Cleanup(func() { pool.Close() })
	server := newNode(t, xio.Config{Pool: pool})
	defer must(pool.TryGet(2 << 20)).Release()
	for range 2 { // the first lands outside the pool
		send(t, newNode(t, xio.Config{}).dial(server.serve(hoard, loopback)), 1, 1<<20)
	}
	awaitStatus(t, server.socket, `! the pool is exhausted .* 1 unreleased buffers take 2MiB of 2MiB, the oldest for [1-9][\d.]*s`, `! session .* for memory in the pool`)
}

func TestStatusNamesABlackHoledPath(t *testing.T) {
	t.Parallel()
	network := xiotest.NewNetwork(1)
	server := newNode(t, xio.Config{Network: network.Host("osd")})
	client := newNode(t, xio.Config{Network: network.Host("client"), PeerTimeout: 6 * time.Second})
	s := client.dial(server.serve(echo, "tcp://osd:7000"))
	call(t, s, 64)
	network.SetFaults("client", "osd", xiotest.Faults{Stall: true})
	callLater(t, s)
	awaitStatus(t, client.socket, `! session \w+ with tcp://osd:7000 .*(nothing has arrived on its link|nothing heard) for`)
	awaitStatus(t, client.socket, `! session .* RECONNECTING .* waits for a link: the peer did not answer: nothing heard for`)
	network.SetFaults("client", "osd", xiotest.Faults{})
	awaitStatus(t, client.socket, `nothing is stuck`, `reconnects: 1`, `last +.*the peer did not answer`)
	_, events := xioctl(t, "events", client.socket)
	expect(t, events, `(?s)debug connection established .* warn  link lost session=\w{8} remote=tcp://osd:7000 .*nothing heard.* info  session resumed`)
}

func TestStatusAsJSONWithRatesAndForOnePeer(t *testing.T) {
	t.Parallel()
	client := newNode(t, xio.Config{Name: "client"})
	var uris []string
	for calls := range 2 {
		uris = append(uris, newNode(t, xio.Config{}).serve(echo, loopback))
		for s := client.dial(uris[calls]); calls >= 0; calls-- {
			call(t, s, 1000)
		}
	}
	_, text := xioctl(t, "status", "--json", "--peer", strings.TrimPrefix(uris[1], "tcp://"), client.socket)
	var status inspect.Response
	if err := json.Unmarshal([]byte(text), &status); err != nil {
		t.Fatal(err, text)
	}
	e := status.Endpoints[0]
	if len(e.Sessions) != 1 || len(e.Links) != 1 || e.MessagesOut != 3 || e.BytesIn != 3000 || len(status.Problems) > 0 {
		t.Fatal(text)
	}
	if s := e.Sessions[0]; s.Remote != uris[1] || s.Requests.Next != 3 || s.Requests.Acknowledged != 2 || s.BytesOut != 2000 || e.Links[0].RoundTrip <= 0 {
		t.Error(text)
	}
	_, text = xioctl(t, "status", "--watch", "--count=2", "--interval=1ms", "--rows=1", client.socket)
	expect(t, text, `(?s)out 3 \(2.9KiB\).*and 1 more.*out 0/s \(0B/s\)`)

	before := status
	before.Time, before.Endpoints = status.Time.Add(-time.Second/2), []inspect.Endpoint{{ID: e.ID, Traffic: inspect.Traffic{MessagesOut: 1, BytesOut: 2488}}}
	var out strings.Builder
	newReport(&out, &status, &before, 0).write("")
	expect(t, out.String(), `out 4/s \(1KiB/s\)`)
}

func TestLogLevelChangesForOnePeerOrAll(t *testing.T) {
	t.Parallel()
	var log lockedBuffer
	server := newNode(t, xio.Config{Logger: xio.NewLogger(&log, zap.ErrorLevel)})
	uri := server.serve(echo, loopback)
	sessions := []*xio.Session{newNode(t, xio.Config{}).dial(uri), newNode(t, xio.Config{}).dial(uri)}
	for _, c := range []struct{ args, traced string }{
		{"trace --peer " + sessions[1].Snapshot().Local, "1"},
		{fmt.Sprintf("trace --peer %016x", sessions[0].ID()), "0"},
		{"TRACE", "01"}, {"default", ""},
	} {
		if status, text := xioctl(t, append([]string{"log", server.socket}, strings.Fields(c.args)...)...); status != 0 {
			t.Fatal(text)
		}
		start, traced := len(log.String()), ""
		for i, s := range sessions {
			call(t, s, 64)
			for line := range strings.Lines(log.String()[start:]) {
				if strings.Contains(line, `"message dispatched"`) && strings.Contains(line, fmt.Sprintf("%016x", s.ID())) {
					traced += fmt.Sprint(i)
				}
			}
		}
		if _, text := xioctl(t, "status", server.socket); traced != c.traced || strings.Contains(text, "log level: trace") != (traced != "") {
			t.Errorf("log %s traced sessions %q, and status says\n%s", c.args, traced, text)
		}
	}
}

func TestStatusShowsMessengerConnections(t *testing.T) {
	t.Parallel()
	for _, address := range []string{loopback, "v2:127.0.0.1:0"} {
		var log lockedBuffer
		osd := must(messenger.New(messenger.Config{
			Name: entity.OSD(3), AllowUnauthenticated: true, Logger: xio.NewLogger(&log, zap.ErrorLevel),
			Dispatcher: messenger.Dispatcher{Message: func(*messenger.Received) { <-t.Context().Done() }},
		}))
		osd.SetPolicy(entity.TypeClient, messenger.StatelessServer().WithThrottle(1, 0))
		client := must(messenger.New(messenger.Config{Name: entity.Client(7)}))
		socket := socketPath(t)
		server := must(admin.Listen(socket, admin.Config{Messengers: []*messenger.Messenger{osd}}))
		t.Cleanup(func() { _, _, _ = server.Close(), client.Close(), osd.Close() })
		if err := osd.Bind(t.Context(), address); err != nil {
			t.Fatal(err)
		}
		xioctl(t, "log", socket, "trace", "--peer=client.7")
		send := func(from *messenger.Messenger) {
			if err := from.SendTo(t.Context(), messenger.Peer{Name: osd.Name(), Addrs: osd.Addrs()}, messenger.Message{Type: 42}); err != nil {
				t.Fatal(err)
			}
		}
		for range 3 {
			send(client)
		}
		await(t, log.String, `"msg received".*"client.7"`)
		latecomer := must(messenger.New(messenger.Config{Name: entity.Client(9)}))
		t.Cleanup(func() { latecomer.Close() })
		send(latecomer)
		awaitStatus(t, socket, `! osd.3: the throttle for client peers is full \(1 of 1 messages`,
			`! osd.3: messages on the connection with client.7 have waited [\d.]+s for a dispatcher to return`, `\w{8} +client.7 +UP .* 2 \(\d+s\) `)
		_, events := xioctl(t, "events", socket, "--peer=client.7")
		expect(t, events, `conn up .*peer=client.7`)
		if _, text := xioctl(t, "status", socket, "--peer=client.8"); strings.Contains(text, "CONN") {
			t.Error(text)
		}
	}
}

func TestWrongCallsAndAbsentProcesses(t *testing.T) {
	for args, want := range map[string]string{
		"status":                          `2 xioctl: expected "<path>"`,
		"status absent":                   `1 .*is the process running`,
		"status -w --interval=0s absent":  `2 .*--interval must be positive`,
		"log absent loud":                 `2 .*unknown log level "loud"`,
		"ping osd1":                       `2 .*want SCHEME://`,
		"ping tcp://127.0.0.1:0":          `2 .*needs a host and a port`,
		"ping tls://127.0.0.1:1 --cert=x": `2 .*--cert and --key must be used together`,
		"diagram absent":                  `1 .*no such file`,
		"diagram main.go":                 `1 .*main.go has no JSON line`,
	} {
		status, text := xioctl(t, strings.Fields(args)...)
		expect(t, fmt.Sprint(status, " ", text), "^"+want)
	}
}
