package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// An environment is what all endpoints of a process share: their configuration, but for the mode.
type environment xio.Config

// A client's send queue has room for every operation in flight, so that a completion never
// waits to start the next one. That costs no memory, as they are all cut from one buffer.
const (
	sendQueue      = maxDepth + 1
	sendQueueBytes = sendQueue * (maxSize + xio.MaxHeaderSize)
)

func clientEnvironment(log *zap.Logger, pool *mempool.Pool) environment {
	return environment{Name: "client", Logger: log, Pool: pool, SendQueueBytes: sendQueueBytes}
}

func (e environment) newEndpoint(m mode) (*xio.Endpoint, error) {
	e.Poll, e.NoCRC = m.Poll, m.NoCRC
	return xio.New(xio.Config(e))
}

// A channel is the sending end of one session, on either API.
type channel interface {
	// control makes a call whose request and reply are headers alone.
	control(ctx context.Context, body []byte) ([]byte, error)
	// buffer returns memory that reaches the peer with no copy.
	buffer(ctx context.Context, n int) (*mempool.Buffer, error)
	// starter returns the function that starts s's operation without waiting. Unless that
	// fails, s.complete runs once. The completions of a channel never overlap.
	starter(s *slot, op string) func() error
	// perform carries out s's operation, and passes any reply to s.check.
	perform(s *slot, op string) error
	status() (transport string, reconnects uint64)
	// close ends the session: gracefully until ctx ends, and then by force.
	close(ctx context.Context)
}

// A route says how to reach a server.
type route struct {
	uris      []string
	noUpgrade bool
	stripe    bool
	noStripe  bool
	log       *zap.Logger // for the messenger, which does not take its endpoint's
	responder *responder  // answers the server, in a bidirectional run
}

// isCeph takes a URI, or the name of a transport.
func isCeph(target string) bool {
	scheme, _, _ := strings.Cut(target, ":")
	return scheme == "v2" || scheme == "v1"
}

func (r route) dial(ctx context.Context, endpoint *xio.Endpoint, api string) (channel, error) {
	if api == apiMessenger {
		return dialMessenger(ctx, endpoint, r)
	}
	return dialXio(ctx, endpoint, r)
}

// ask sends one control message.
func ask(ctx context.Context, ch channel, req request) (resp response, err error) {
	req.Version = planVersion
	body, err := json.Marshal(req)
	if err != nil {
		return resp, err
	}
	if body, err = ch.control(ctx, body); err != nil {
		return resp, err
	}
	if err := json.Unmarshal(body, &resp); err != nil {
		return resp, fmt.Errorf("the server is no xio-bench: %w", err)
	}
	if resp.Error != "" {
		return resp, fmt.Errorf("%w: %s", errRefused, resp.Error)
	}
	if req.Plan != nil && req.Plan.serverHabits() && !resp.Habits {
		return resp, errors.New("the server's xio-bench is too old for --plain, --work, or --timeout in both directions")
	}
	return resp, nil
}

var errRefused = errors.New("the server refused the plan")
