package xiogrpc_test

import (
	"context"
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/stats"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/xio"
)

// The cases end the process when they fail.
func TestInterop(t *testing.T) {
	ca := testca.New(t)
	plans := map[string]plan{
		"tcp": {},
		"tls": {uri: "tls://127.0.0.1:0", serverEnd: xio.Config{TLS: ca.Config("server")}, clientEnd: xio.Config{TLS: ca.Config("client")}},
	}
	if runtime.GOOS == "linux" {
		dir, err := os.MkdirTemp("", "xio") //nolint:usetesting // t.TempDir can be too long for a socket's path
		must(t, err)
		defer os.RemoveAll(dir)
		plans["shm"] = plan{uri: "shm://" + dir + "/socket"}
	}
	for name, p := range plans {
		t.Run(name, func(t *testing.T) {
			p.server.UnaryInterceptors = []grpc.UnaryServerInterceptor{fillServerID}
			ctx, r := t.Context(), p.start(t)
			for _, run := range []func(context.Context, testpb.TestServiceClient, ...grpc.CallOption){
				interop.DoEmptyUnaryCall, interop.DoLargeUnaryCall, interop.DoClientStreaming, interop.DoServerStreaming,
				interop.DoPingPong, interop.DoEmptyStream, interop.DoTimeoutOnSleepingServer, interop.DoCancelAfterBegin,
				interop.DoCancelAfterFirstResponse, interop.DoCustomMetadata, interop.DoStatusCodeAndMessage, interop.DoSpecialStatusMessage,
			} {
				run(ctx, r)
			}
			interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(r.client))
			interop.DoPickFirstUnary(ctx, r)

			// These two want gRPC's own type. One that never dials hands their calls to us.
			cc, err := grpc.NewClient("passthrough:///unused", grpc.WithTransportCredentials(insecure.NewCredentials()),
				grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, options ...grpc.CallOption) error {
					return r.client.Invoke(ctx, method, request, reply, options...)
				}))
			must(t, err)
			defer cc.Close()
			interop.DoUnimplementedMethod(ctx, cc)
			interop.DoSoakTest(ctx, interop.SoakTestConfig{
				RequestSize: 271828, ResponseSize: 314159, Iterations: 4, NumWorkers: 2, PerIterationMaxAcceptableLatency: time.Minute, OverallTimeout: 5 * time.Minute,
				ChannelForTest: func() (*grpc.ClientConn, func()) { return cc, func() {} },
			})
			must(t, r.client.Close(ctx)) // which waits for any stream that was left open
		})
	}
}

// gRPC's test server leaves out what DoPickFirstUnary asks for.
func fillServerID(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	reply, err := handler(ctx, request)
	if r, ok := reply.(*testpb.SimpleResponse); ok && r != nil {
		r.ServerId = "the one"
	}
	return reply, err
}

func TestHealth(t *testing.T) {
	plan{}.run(t, func(t *testing.T, r *rig) {
		server, client, store := health.NewServer(), healthpb.NewHealthClient(r.client), &healthpb.HealthCheckRequest{Service: "store"}
		healthpb.RegisterHealthServer(r.server, server)
		if methods := r.server.GetServiceInfo()["grpc.health.v1.Health"].Methods; len(methods) != len(healthpb.Health_ServiceDesc.Methods)+1 {
			t.Errorf("it has the methods %v", methods)
		}
		_, err := client.Check(t.Context(), store)
		wantCode(t, err, codes.NotFound, nil)
		watch, err := client.Watch(t.Context(), store)
		must(t, err)
		for _, want := range []healthpb.HealthCheckResponse_ServingStatus{
			healthpb.HealthCheckResponse_SERVICE_UNKNOWN, healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING,
		} {
			if want != healthpb.HealthCheckResponse_SERVICE_UNKNOWN {
				server.SetServingStatus("store", want)
				if got, err := client.Check(t.Context(), store); got.GetStatus() != want {
					t.Errorf("Check gave %v, %v; want %v", got, err, want)
				}
			}
			if got, err := watch.Recv(); got.GetStatus() != want {
				t.Errorf("Watch gave %v, %v; want %v", got, err, want)
			}
		}
	})
}

func TestOpenTelemetry(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	options := []otelgrpc.Option{otelgrpc.WithTracerProvider(provider), otelgrpc.WithPropagators(propagation.TraceContext{})}
	var p plan
	p.server.StatsHandlers = []stats.Handler{otelgrpc.NewServerHandler(options...)}
	p.client.StatsHandlers = []stats.Handler{otelgrpc.NewClientHandler(options...)}
	p.run(t, func(t *testing.T, r *rig) {
		ctx, root := provider.Tracer("test").Start(t.Context(), "root")
		r.bothWays(ctx, 1, 1, func(err error) { must(t, err) })
		synctest.Wait()
		for _, name := range []string{"grpc.testing.TestService/UnaryCall", "grpc.testing.TestService/FullDuplexCall"} {
			parent := root.SpanContext()
			for _, kind := range []trace.SpanKind{trace.SpanKindClient, trace.SpanKindServer} {
				var found []trace.SpanContext
				for _, span := range recorder.Ended() {
					if span.Name() == name && span.SpanKind() == kind && span.Parent().SpanID() == parent.SpanID() && span.SpanContext().TraceID() == parent.TraceID() {
						found = append(found, span.SpanContext())
					}
				}
				if len(found) != 1 {
					t.Fatalf("%s has %d %v spans under their parent", name, len(found), kind)
				}
				parent = found[0]
			}
		}
	})
}
