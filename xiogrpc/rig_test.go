package xiogrpc_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
	"github.com/goxio/goxio/xiogrpc"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantCode also checks the outcome, which is nil for a status of the server's.
func wantCode(t *testing.T, err error, code codes.Code, outcome error) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got %v, want the code %v", err, code)
	}
	for _, possible := range []error{xio.ErrNotSent, xio.ErrOutcomeUnknown} {
		if errors.Is(err, possible) != errors.Is(outcome, possible) {
			t.Errorf("got %v, want the outcome %v", err, outcome)
		}
	}
}

// A service is gRPC's test service, with some methods replaced.
type service struct {
	testpb.TestServiceServer
	unary  func(context.Context, *testpb.SimpleRequest) (*testpb.SimpleResponse, error)
	duplex func(testpb.TestService_FullDuplexCallServer) error
}

func (s service) UnaryCall(ctx context.Context, r *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	if s.unary == nil {
		return s.TestServiceServer.UnaryCall(ctx, r)
	}
	return s.unary(ctx, r)
}

func (s service) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	if s.duplex == nil {
		return s.TestServiceServer.FullDuplexCall(stream)
	}
	return s.duplex(stream)
}

// A plan describes a rig. The zero plan has gRPC's test service on loopback.
type plan struct {
	service              service
	server               xiogrpc.ServerConfig
	client               xiogrpc.ClientConfig
	serverEnd, clientEnd xio.Config
	authenticate         xio.Authenticator
	uri                  string
}

type rig struct {
	testpb.TestServiceClient
	server    *xiogrpc.Server
	client    *xiogrpc.Client
	serverEnd *xio.Endpoint
	network   *xiotest.Network
}

func endpoint(t testing.TB, cfg xio.Config) *xio.Endpoint {
	e, err := xio.New(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

func (p plan) start(t testing.TB) *rig {
	r := &rig{server: xiogrpc.NewServer(p.server), serverEnd: endpoint(t, p.serverEnd)}
	p.service.TestServiceServer = interop.NewTestServer()
	testpb.RegisterTestServiceServer(r.server, p.service)
	if p.uri == "" {
		p.uri = "tcp://127.0.0.1:0"
	}
	l, err := r.serverEnd.ListenWith(t.Context(), xio.ListenConfig{Handler: r.server.Handler(), Authenticate: p.authenticate}, p.uri)
	must(t, err)
	r.client, err = xiogrpc.NewClient(endpoint(t, p.clientEnd), p.client, l.Addrs()...)
	must(t, err)
	r.TestServiceClient = testpb.NewTestServiceClient(r.client)
	return r
}

// virtually runs a test on virtual time. It fails if a goroutine is left.
func virtually(t *testing.T, makePlan func() plan, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		p, network := makePlan(), xiotest.NewNetwork(1)
		p.serverEnd.Network, p.clientEnd.Network, p.uri = network.Host("server"), network.Host("client"), "tcp://server:1"
		r := p.start(t)
		r.network = network
		test(t, r)
	})
}

func (p plan) run(t *testing.T, test func(*testing.T, *rig)) {
	virtually(t, func() plan { return p }, test)
}

func (r *rig) sever() {
	r.network.SetFaults("client", "server", xiotest.Faults{Refuse: true})
	r.network.Cut("client", "server")
}

func payload(size int) *testpb.Payload { return &testpb.Payload{Body: make([]byte, size)} }

// bothWays makes a call with these sizes as a unary one and on a stream, and checks each result.
func (r *rig) bothWays(ctx context.Context, request, reply int, check func(error), options ...grpc.CallOption) {
	_, err := r.UnaryCall(ctx, &testpb.SimpleRequest{Payload: payload(request), ResponseSize: int32(reply)}, options...)
	check(err)
	stream, err := r.FullDuplexCall(ctx, options...)
	if err == nil {
		_ = stream.Send(&testpb.StreamingOutputCallRequest{Payload: payload(request), ResponseParameters: []*testpb.ResponseParameters{{Size: int32(reply)}}})
		_ = stream.CloseSend()
		err = drain(stream)
	}
	check(err)
}

// drain reads a stream to its end, and returns its status.
func drain[T any](stream interface{ Recv() (T, error) }) error {
	for {
		if _, err := stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
