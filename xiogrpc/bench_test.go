package xiogrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xiogrpc"
)

const serverVar = "XIOGRPC_BENCH_SERVER"

// servers returns the addresses of gRPC's test service on xiogrpc and on gRPC-Go.
func servers(b *testing.B) (ours, theirs string) {
	service, onXio, onHTTP2 := interop.NewTestServer(), xiogrpc.NewServer(xiogrpc.ServerConfig{}), grpc.NewServer()
	testpb.RegisterTestServiceServer(onXio, service)
	testpb.RegisterTestServiceServer(onHTTP2, service)
	listener, err := endpoint(b, xio.Config{}).Listen(b.Context(), onXio.Handler(), "tcp://127.0.0.1:0")
	must(b, err)
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	go func() { _ = onHTTP2.Serve(socket) }()
	b.Cleanup(onHTTP2.Stop)
	return listener.Addrs()[0], socket.Addr().String()
}

// serversApart has them in another process, which ends with its standard input.
func serversApart(b *testing.B) (ours, theirs string) {
	cmd := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkAgainstGRPC$", "-test.benchtime=1x")
	cmd.Env = append(os.Environ(), serverVar+"=1")
	input, err := cmd.StdinPipe()
	must(b, err)
	output, err := cmd.StderrPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() { must(b, errors.Join(input.Close(), cmd.Wait())) })
	_, err = fmt.Fscan(output, &ours, &theirs)
	must(b, err)
	return ours, theirs
}

func clients(b *testing.B, start func(*testing.B) (string, string)) (ours, theirs testpb.TestServiceClient) {
	uri, address := start(b)
	client, err := xiogrpc.NewClient(endpoint(b, xio.Config{}), xiogrpc.ClientConfig{}, uri)
	must(b, err)
	cc, err := grpc.NewClient("passthrough:///"+address, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(b, err)
	b.Cleanup(func() { _ = cc.Close() })
	return testpb.NewTestServiceClient(client), testpb.NewTestServiceClient(cc)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// measure makes 64-byte calls for a moment, and returns their median in µs and their rate.
func measure(b *testing.B, client testpb.TestServiceClient, callers int, timeout bool) (p50, rate float64) {
	request, began := &testpb.SimpleRequest{Payload: payload(64), ResponseSize: 64}, time.Now()
	times := make([][]float64, callers)
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() {
			for last := time.Duration(0); last < 200*time.Millisecond; {
				ctx, cancel := context.Background(), func() {}
				if timeout {
					ctx, cancel = context.WithTimeout(ctx, time.Minute)
				}
				if _, err := client.UnaryCall(ctx, request); err != nil {
					b.Error(err)
				}
				cancel()
				now := time.Since(began)
				times[i], last = append(times[i], float64(now-last)/1e3), now
			}
		})
	}
	wg.Wait()
	took, all := time.Since(began), slices.Concat(times...)
	return median(all), float64(len(all)) / took.Seconds()
}

// BenchmarkAgainstGRPC has the two take turns on loopback TCP, with the same generated code and
// service. Each iteration is one pair of turns; it reports their medians.
func BenchmarkAgainstGRPC(b *testing.B) {
	if os.Getenv(serverVar) != "" {
		ours, theirs := servers(b)
		fmt.Fprintln(os.Stderr, ours, theirs)
		_, _ = io.Copy(io.Discard, os.Stdin) // any end of it will do
		return
	}
	for _, load := range []struct {
		name    string
		start   func(*testing.B) (string, string)
		callers int
		timeout bool
	}{
		{"1", serversApart, 1, false}, {"64", serversApart, 64, false},
		{"1-with-timeout", serversApart, 1, true}, {"64-with-timeout", serversApart, 64, true},
		{"1-in-one-process", servers, 1, true}, {"64-in-one-process", servers, 64, true},
	} {
		b.Run(load.name, func(b *testing.B) {
			ours, theirs := clients(b, load.start)
			figures := map[string][]float64{}
			for b.Loop() {
				p50, rate := measure(b, ours, load.callers, load.timeout)
				theirP50, theirRate := measure(b, theirs, load.callers, load.timeout)
				for unit, value := range map[string]float64{"p50-µs": p50, "calls/s": rate, "p50/grpc": p50 / theirP50, "rate/grpc": rate / theirRate} {
					figures[unit] = append(figures[unit], value)
				}
			}
			b.ReportMetric(0, "ns/op")
			for unit, values := range figures {
				b.ReportMetric(median(values), unit)
			}
		})
	}
}
