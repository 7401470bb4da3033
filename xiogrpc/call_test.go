package xiogrpc_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xiogrpc"
)

// serving has f handle both the unary and the duplex call.
func serving(f func(context.Context) error) plan {
	return plan{service: service{
		unary: func(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
			return &testpb.SimpleResponse{}, f(ctx)
		},
		duplex: func(stream testpb.TestService_FullDuplexCallServer) error { return f(stream.Context()) },
	}}
}

func TestStatusWithDetailsHeaderAndTrailer(t *testing.T) {
	want, err := status.New(codes.Aborted, "not UTF-8: \xff").WithDetails(payload(20000))
	must(t, err)
	serving(func(ctx context.Context) error {
		md := metadata.ValueFromIncomingContext(ctx, "key-bin")
		must(t, errors.Join(grpc.SetHeader(ctx, metadata.MD{"h": md}), grpc.SendHeader(ctx, metadata.Pairs("h", "last")), grpc.SetTrailer(ctx, metadata.Pairs("t", "1"))))
		if grpc.SetHeader(ctx, metadata.Pairs("late", "1")) == nil {
			t.Error("a header was set after it was sent")
		}
		return want.Err()
	}).run(t, func(t *testing.T, r *rig) {
		var header, trailer metadata.MD
		var finished []error
		r.bothWays(metadata.AppendToOutgoingContext(t.Context(), "Key-Bin", "\x00", "key-bin", ""), 0, 0, func(err error) {
			if wantCode(t, err, codes.Aborted, nil); !proto.Equal(status.Convert(err).Proto(), want.Proto()) {
				t.Errorf("got %v", err)
			}
			if !slices.Equal(header["h"], []string{"\x00", "", "last"}) || len(header) != 1 || len(trailer["t"]) != 1 || len(finished) != 1 || !errors.Is(finished[0], err) {
				t.Errorf("the header is %q, the trailer %q, and OnFinish got %v", header, trailer, finished)
			}
			header, trailer, finished = nil, nil, nil
		}, grpc.Header(&header), grpc.Trailer(&trailer), grpc.OnFinish(func(err error) { finished = append(finished, err) }))
	})
}

func TestDeadlineAndCancellationReachTheHandler(t *testing.T) {
	for _, code := range []codes.Code{codes.DeadlineExceeded, codes.Canceled} {
		var seen chan time.Duration
		virtually(t, func() plan {
			seen = make(chan time.Duration, 1)
			return serving(func(ctx context.Context) error {
				child, cancel := context.WithCancel(ctx)
				defer cancel()
				deadline, _ := ctx.Deadline()
				<-child.Done()
				seen <- time.Until(deadline)
				time.Sleep(time.Millisecond) // so that the caller's own error comes first
				return nil
			})
		}, func(t *testing.T, r *rig) {
			for _, call := range []func(context.Context) error{
				func(ctx context.Context) error { _, err := r.UnaryCall(ctx, &testpb.SimpleRequest{}); return err },
				func(ctx context.Context) error { s, err := r.FullDuplexCall(ctx); must(t, err); return drain(s) },
			} {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				var left time.Duration
				if code == codes.Canceled {
					left = 59 * time.Second
					time.AfterFunc(time.Second, cancel)
				}
				wantCode(t, call(ctx), code, xio.ErrOutcomeUnknown)
				if got := <-seen; (got - left).Abs() > 2*time.Millisecond {
					t.Errorf("%v: the handler's context ended %v before its deadline", code, got)
				}
				r.bothWays(ctx, 0, 0, func(err error) { wantCode(t, err, code, xio.ErrNotSent) })
				cancel()
			}
			time.Sleep(time.Second)
		})
	}
}

func TestContextEndsWithTheHandler(t *testing.T) {
	var kept context.Context
	serving(func(ctx context.Context) error { kept = ctx; return nil }).run(t, func(t *testing.T, r *rig) {
		r.bothWays(t.Context(), 0, 0, func(err error) {
			must(t, err)
			synctest.Wait()
			if method, _ := grpc.Method(kept); kept.Err() == nil || !strings.HasPrefix(method, "/grpc.testing.TestService/") {
				t.Errorf("the context of %q has the error %v", method, kept.Err())
			}
		})
	})
}

func TestSizeLimits(t *testing.T) {
	plan{server: xiogrpc.ServerConfig{MaxRecvMsgSize: 100_000, MaxSendMsgSize: 200_000}}.run(t, func(t *testing.T, r *rig) {
		exhausted := func(outcome error) func(error) {
			return func(err error) { t.Helper(); wantCode(t, err, codes.ResourceExhausted, outcome) }
		}
		ctx := t.Context()
		r.bothWays(ctx, 99_000, 199_000, func(err error) { must(t, err) })
		r.bothWays(ctx, 1<<20, 0, exhausted(nil))
		r.bothWays(ctx, 0, 200_001, exhausted(nil))
		r.bothWays(ctx, 0, 1000, exhausted(xio.ErrOutcomeUnknown), grpc.MaxCallRecvMsgSize(999))
		r.bothWays(metadata.AppendToOutgoingContext(ctx, "k", strings.Repeat("v", 1<<20)), 0, 0, exhausted(xio.ErrNotSent))
		_, err := r.UnaryCall(ctx, &testpb.SimpleRequest{Payload: payload(1000)}, grpc.MaxCallSendMsgSize(999))
		exhausted(xio.ErrNotSent)(err)
	})
	serving(func(context.Context) error { return errors.New(strings.Repeat("v", 1<<20)) }).run(t, func(t *testing.T, r *rig) {
		r.bothWays(t.Context(), 0, 0, func(err error) { wantCode(t, err, codes.ResourceExhausted, nil) })
	})
}

type jsonCodec struct{ name string }

func (c jsonCodec) Name() string                     { return c.name }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func init() { encoding.RegisterCodec(jsonCodec{"json"}) }

type token struct{ secret bool }

func (c token) RequireTransportSecurity() bool { return c.secret }
func (token) GetRequestMetadata(_ context.Context, uri ...string) (map[string]string, error) {
	return map[string]string{"Authorization": uri[0]}, nil
}

func TestOptions(t *testing.T) {
	type interceptors struct{ grpc.EmptyCallOption }
	type wrapped struct{ grpc.CallOption }
	plan{}.run(t, func(t *testing.T, r *rig) {
		for _, option := range []grpc.CallOption{
			interceptors{}, &interceptors{}, grpc.WaitForReady(true), grpc.UseCompressor("identity"), xiogrpc.Repeatable(),
			grpc.CallContentSubtype("json"), grpc.ForceCodec(jsonCodec{"JSON"}), grpc.ForceCodecV2(encoding.GetCodecV2("proto")),
		} {
			r.bothWays(t.Context(), 10, 10, func(err error) { must(t, err) }, option)
		}
		for code, options := range map[codes.Code][]grpc.CallOption{
			codes.Unimplemented:   {grpc.UseCompressor("gzip"), wrapped{grpc.MaxCallRecvMsgSize(1)}, nil},
			codes.Internal:        {grpc.CallContentSubtype("none")},
			codes.Unauthenticated: {grpc.PerRPCCredentials(token{secret: true})},
		} {
			for _, option := range options {
				r.bothWays(t.Context(), 0, 0, func(err error) { wantCode(t, err, code, xio.ErrNotSent) }, option)
			}
		}
		r.bothWays(t.Context(), 0, 0, func(err error) { wantCode(t, err, codes.Internal, nil) }, grpc.ForceCodec(jsonCodec{"none"}))
		_, err := r.FullDuplexCall(t.Context(), grpc.WaitForReady(false))
		wantCode(t, err, codes.Unimplemented, xio.ErrNotSent)
	})
}

func TestIdentity(t *testing.T) {
	ca := testca.New(t)
	nameOf := func(p *peer.Peer) string {
		if _, ok := p.Addr.(*net.TCPAddr); !ok || credentials.CheckSecurityLevel(p.AuthInfo, credentials.PrivacyAndIntegrity) != nil {
			return fmt.Sprint(p)
		}
		return p.AuthInfo.(credentials.TLSInfo).State.VerifiedChains[0][0].Subject.CommonName
	}
	p := serving(func(ctx context.Context) error {
		from, _ := peer.FromContext(ctx)
		md, _ := metadata.FromIncomingContext(ctx)
		return fmt.Errorf("%s %v %s %s", nameOf(from), xiogrpc.Session(ctx).Peer().Identity, md["authorization"], md[":authority"])
	})
	p.uri, p.serverEnd.TLS, p.clientEnd.TLS = "tls://127.0.0.1:0", ca.Config("server"), ca.Config("client")
	p.authenticate = func(context.Context, *xio.Exchange) (any, error) { return "alice", nil }
	p.client.CallOptions = []grpc.CallOption{grpc.PerRPCCredentials(token{secret: true})}
	var to peer.Peer
	p.start(t).bothWays(t.Context(), 0, 0, func(err error) {
		want := fmt.Sprintf("client alice [https://%v/grpc.testing.TestService] [store]", to.Addr)
		if got := status.Convert(err).Message(); got != want || nameOf(&to) != "server" {
			t.Errorf("the server, %s, saw %q; want %q", nameOf(&to), got, want)
		}
	}, grpc.Peer(&to), grpc.CallAuthority("store"))
}

func TestOutcomes(t *testing.T) {
	serving(func(ctx context.Context) error { <-ctx.Done(); return nil }).run(t, func(t *testing.T, r *rig) {
		stream, err := r.FullDuplexCall(t.Context())
		must(t, err)
		time.AfterFunc(time.Second, r.sever)
		_, err = r.UnaryCall(t.Context(), &testpb.SimpleRequest{}, grpc.WaitForReady(false))
		wantCode(t, err, codes.Unavailable, xio.ErrOutcomeUnknown)
		_, err = r.UnaryCall(t.Context(), &testpb.SimpleRequest{}, grpc.WaitForReady(false))
		wantCode(t, err, codes.Unavailable, xio.ErrNotSent)
		wantCode(t, drain(stream), codes.Unavailable, xio.ErrOutcomeUnknown)
		r.bothWays(t.Context(), 0, 0, func(err error) { wantCode(t, err, codes.Unavailable, xio.ErrNotSent) })
	})
}

func TestARepeatableCallOutlivesItsServer(t *testing.T) {
	serving(func(ctx context.Context) error { <-ctx.Done(); return nil }).run(t, func(t *testing.T, r *rig) {
		time.AfterFunc(time.Second, func() {
			must(t, r.serverEnd.Close())
			successor := xiogrpc.NewServer(xiogrpc.ServerConfig{})
			testpb.RegisterTestServiceServer(successor, serving(func(context.Context) error { return status.Error(codes.NotFound, "") }).service)
			_, err := endpoint(t, xio.Config{Network: r.network.Host("server")}).Listen(t.Context(), successor.Handler(), "tcp://server:1")
			must(t, err)
		})
		_, err := r.UnaryCall(t.Context(), &testpb.SimpleRequest{}, xiogrpc.Repeatable())
		wantCode(t, err, codes.NotFound, nil)
	})
}

// A diary is a stats handler that writes down what it hears.
type diary struct {
	mu    sync.Mutex
	words []string
}

func (d *diary) note(word any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, ok := word.(string); !ok {
		word = strings.TrimPrefix(fmt.Sprintf("%T", word), "*stats.")
	}
	d.words = append(d.words, word.(string))
}

func (d *diary) want(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	if got := strings.Join(d.words, " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	d.words = nil
}

func (d *diary) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (d *diary) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (d *diary) HandleRPC(_ context.Context, s stats.RPCStats)                     { d.note(s) }
func (d *diary) HandleConn(_ context.Context, s stats.ConnStats)                   { d.note(s) }

func TestInterceptorsAndStatsInOrder(t *testing.T) {
	var client, server diary
	var p plan
	p.client.StatsHandlers, p.server.StatsHandlers = []stats.Handler{&client}, []stats.Handler{&server}
	for _, name := range []string{"1", "2"} {
		p.client.UnaryInterceptors = append(p.client.UnaryInterceptors, func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			client.note(name)
			return next(ctx, method, request, reply, cc, options...)
		})
		p.client.StreamInterceptors = append(p.client.StreamInterceptors, func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			client.note(name)
			return next(ctx, desc, cc, method, options...)
		})
		p.server.UnaryInterceptors = append(p.server.UnaryInterceptors, func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			server.note(name)
			return next(ctx, request)
		})
		p.server.StreamInterceptors = append(p.server.StreamInterceptors, func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			server.note(name)
			return next(service, stream)
		})
	}
	p.run(t, func(t *testing.T, r *rig) {
		clients := []string{"1 2 Begin ConnBegin OutHeader OutPayload InHeader InPayload InTrailer End", "1 2 Begin OutHeader OutPayload InHeader InPayload InTrailer End"}
		servers := []string{"ConnBegin InHeader Begin InPayload 1 2 OutHeader OutPayload OutTrailer End", "InHeader Begin 1 2 InPayload OutHeader OutPayload OutTrailer End"}
		r.bothWays(t.Context(), 1, 1, func(err error) {
			must(t, err)
			client.want(t, clients[0])
			server.want(t, servers[0])
			clients, servers = clients[1:], servers[1:]
		})
		must(t, r.client.Close(t.Context()))
		client.want(t, "ConnEnd")
		server.want(t, "ConnEnd")
	})
}
