package xiogrpc_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xiogrpc"
)

func withGRPC(own xio.Handler) xio.Handler {
	server := xiogrpc.NewServer(xiogrpc.ServerConfig{})
	healthpb.RegisterHealthServer(server, health.NewServer()) // or any generated Register function
	grpc, both := server.Handler(), own
	both.Message = func(r *xio.Request) {
		if bytes.HasPrefix(r.Header, []byte("/")) {
			grpc.Message(r)
		} else {
			own.Message(r)
		}
	}
	both.Stream = func(s *xio.Stream) {
		if bytes.HasPrefix(s.Header(), []byte("/")) {
			grpc.Stream(s)
		} else {
			own.Stream(s)
		}
	}
	return both
}

func checkHealth(ctx context.Context, client *xio.Endpoint, uri string) error {
	conn, err := xiogrpc.NewClient(client, xiogrpc.ClientConfig{}, uri)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // a call waits for a server that is down
	defer cancel()
	reply, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})
	if err == nil {
		fmt.Println(reply.GetStatus())
	}
	return err
}

// One listener serves gRPC beside calls and streams of its own. The header of a gRPC call
// is its method's full name, which starts with a slash.
func ExampleServer_Handler() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	endpoint, err := xio.New(xio.Config{})
	check(err)
	defer endpoint.Close()
	listener, err := endpoint.Listen(ctx, withGRPC(xio.Handler{
		Message: func(r *xio.Request) { _ = r.Reply(xio.Message{Header: []byte("a call of our own")}) },
		Stream: func(s *xio.Stream) {
			defer s.Close()
			fmt.Fprint(s, "a stream of our own")
		},
	}), "tcp://127.0.0.1:0")
	check(err)

	check(checkHealth(ctx, endpoint, listener.Addrs()[0]))

	session, err := endpoint.Dial(ctx, listener.Addrs()...)
	check(err)
	reply, err := session.Call(ctx, xio.Message{Header: []byte("get")})
	check(err)
	defer reply.Release()
	stream, err := session.OpenStream(ctx, []byte("download"))
	check(err)
	defer stream.Close()
	text, err := io.ReadAll(stream)
	check(err)
	fmt.Printf("%s\n%s\n", reply.Header, text)
	// Output:
	// SERVING
	// a call of our own
	// a stream of our own
}
