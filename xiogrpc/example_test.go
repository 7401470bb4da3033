package xiogrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xiogrpc"
)

func Example() {
	ctx := context.Background()
	endpoint, err := xio.New(xio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer endpoint.Close()

	server := xiogrpc.NewServer(xiogrpc.ServerConfig{})
	healthpb.RegisterHealthServer(server, health.NewServer())
	listener, err := endpoint.Listen(ctx, server.Handler(), "tcp://127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}

	client, err := xiogrpc.NewClient(endpoint, xiogrpc.ClientConfig{}, listener.Addrs()[0])
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	checker := healthpb.NewHealthClient(client)
	reply, err := checker.Check(ctx, &healthpb.HealthCheckRequest{}, xiogrpc.Repeatable())
	fmt.Println(reply.GetStatus(), err)

	_, err = checker.Check(ctx, &healthpb.HealthCheckRequest{}, grpc.UseCompressor("gzip"))
	fmt.Println(status.Code(err), errors.Is(err, xio.ErrNotSent))
	// Output:
	// SERVING <nil>
	// Unimplemented true
}
