package main

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

var defaultLimits = limits{MaxMemory: 1 << 30, MaxSize: 64 << 20, MaxConnections: 16}

type testServer struct {
	*server
	uri  string
	stop func()
}

func newTestPool(t *testing.T, memory byteSize) *mempool.Pool {
	t.Helper()
	pool, err := mempool.New(mempool.Config{Limit: int64(memory)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		eventually(t, "every buffer is back", func() bool { return pool.Stats().Buffers == 0 })
		if err := pool.Close(); err != nil {
			t.Error(err)
		}
	})
	return pool
}

// startServer serves TCP in this process, until stop or the end of the test.
func startServer(t *testing.T, l limits) testServer {
	t.Helper()
	s := newServer(nil, newTestPool(t, l.MaxMemory), l)
	ctx, cancel := context.WithCancel(t.Context())
	bound, ended := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(ended)
		defer close(bound)
		if err := s.serve(ctx, []string{"tcp://127.0.0.1:0"}, func(uri string) { bound <- uri }); err != nil {
			t.Error(err)
		}
	}()
	stop := func() {
		cancel()
		<-ended
	}
	t.Cleanup(stop)
	return testServer{s, <-bound, stop}
}

func newTestEndpoint(t *testing.T, m mode) *xio.Endpoint {
	t.Helper()
	endpoint, err := clientEnvironment(nil, newTestPool(t, 1<<30)).newEndpoint(m)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = endpoint.Close() })
	return endpoint
}

func (s testServer) dial(t *testing.T) channel {
	t.Helper()
	ch, err := route{uris: []string{s.uri}}.dial(t.Context(), newTestEndpoint(t, defaultMode), apiXio)
	if err != nil {
		t.Fatal(err)
	}
	return ch
}

var smallPlan = plan{mode: defaultMode, Op: opCall, Size: 64, ReplySize: 64, Depth: 1}

func TestAPlanCannotExceedTheServersLimits(t *testing.T) {
	s := startServer(t, limits{MaxMemory: 64 << 20, MaxSize: 128 << 20, MaxConnections: 4})
	for flags, said := range map[string]string{
		"--size 33M":                       "over the limit of 32 MiB",
		"--reply-size 33M":                 "over the limit of 32 MiB",
		"--reply-size 32M --connections 3": "no memory for a reply of 32 MiB",
		"--op write --size 1M --depth 65":  "no memory for 65 MiB",
		"--connections 5":                  "limit of 4 connections",
	} {
		invoke(t.Context(), "run --count 1 "+s.uri+" "+flags).expect(t, exitFailed, said)
		eventually(t, "the client has left", func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.jobs == 0
		})
	}
	expectClean(t, "run --count 5 --connections 4 "+s.uri, "tcp", 5)
}

func TestTheServerChecksControlMessagesItself(t *testing.T) {
	s := startServer(t, defaultLimits)
	ch := s.dial(t)
	const mode = `"api":"xio","style":"async"`
	for body, said := range map[string]string{
		`this is no JSON at all`:       "malformed",
		`{"version":2,"plan":"other"}`: "version 2",
		`{"version":1,"plan":{` + mode + `,"op":"call","depth":1000000000}}`:        "depth of 1000000000",
		`{"version":1,"plan":{` + mode + `,"op":"call","depth":1,"reply_size":-1}}`: "negative",
		`{"version":1,"plan":{` + mode + `,"op":"call","depth":1,"no_crc":true}}`:   "settings",
		`{"version":1,"mode":{` + mode + `,"poll_ns":3600000000000}}`:               "spin limit",
		`{"version":1,"mode":{"api":"` + strings.Repeat("<", 4000) + `"}}`:          "unknown API",
	} {
		var resp response
		reply, err := ch.control(t.Context(), []byte(body))
		if err := errors.Join(err, json.Unmarshal(reply, &resp)); err != nil || !strings.Contains(resp.Error, said) {
			t.Errorf("%.80s: got %q (%v), want %q", body, resp.Error, err, said)
		}
	}
	if _, err := ask(t.Context(), ch, request{Plan: &smallPlan}); err != nil {
		t.Fatal(err)
	}
	if _, err := ask(t.Context(), ch, request{Plan: &smallPlan}); !errors.Is(err, errRefused) {
		t.Errorf("a second plan got %v", err)
	}
}

func TestARunHoldsTheServerInItsMode(t *testing.T) {
	s := startServer(t, defaultLimits)
	running, other := s.dial(t), mode{API: apiXio, Style: styleBlocking}
	if _, err := ask(t.Context(), running, request{Plan: &smallPlan}); err != nil {
		t.Fatal(err)
	}
	if resp, err := ask(t.Context(), s.dial(t), request{Mode: &other}); err != nil || !strings.Contains(resp.Wait, "busy") {
		t.Fatalf("got %+v, %v", resp, err)
	}
	expectClean(t, "run --count 5 "+s.uri, "tcp", 5)
	if _, err := ask(t.Context(), running, request{Last: true}); err != nil {
		t.Fatal(err)
	}
	expectClean(t, "run --count 5 --style blocking "+s.uri, "tcp", 5)
}

func TestAServerThatLeavesFailsTheRun(t *testing.T) {
	s := startServer(t, defaultLimits)
	proxy := startProxy(t, s.uri, nil)
	ended := make(chan outcome)
	go func() {
		ended <- invoke(t.Context(), "run "+proxy.uri+" --no-upgrade --duration 10m --warmup 0 --size 4K --json")
	}()
	eventually(t, "calls flow", func() bool { return proxy.forwarded.Load() > 100<<10 })
	s.stop()
	if r := (<-ended).expect(t, exitFailed, "xio-bench: ").result(t); r.Errors == 0 || r.Ops == 0 {
		t.Errorf("got %+v", r)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"version":1,"plan":{"api":"xio","style":"blocking","op":"call","depth":4,"size":9,"reply_size":1}}`))
	f.Add([]byte(`{"version":1,"mode":{"api":"messenger","poll_ns":-1},"last":true}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		req, err := parseRequest(body)
		if p := req.Plan; err == nil && p != nil && p.validate(1024) == nil {
			if p.lanes() < 1 || p.lanes() > maxDepth || uint64(p.Size) > 1024 || uint64(p.ReplySize) > 1024 {
				t.Errorf("accepted %+v", *p)
			}
		}
	})
}
