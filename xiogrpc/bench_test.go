package xiogrpc_test

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
)

func overHTTP2(b *testing.B) testpb.TestServiceClient {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	server := grpc.NewServer()
	testpb.RegisterTestServiceServer(server, interop.NewTestServer())
	go func() { _ = server.Serve(l) }()
	b.Cleanup(server.Stop)
	cc, err := grpc.NewClient("passthrough:///"+l.Addr().String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(b, err)
	b.Cleanup(func() { _ = cc.Close() })
	return testpb.NewTestServiceClient(cc)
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

// BenchmarkAgainstGRPC has the two take turns, with the same generated code and server, on
// loopback TCP in one process. Each iteration is one pair of turns; it reports their medians.
func BenchmarkAgainstGRPC(b *testing.B) {
	for _, load := range []struct {
		name    string
		callers int
		timeout bool
	}{{"1", 1, false}, {"64", 64, false}, {"1-with-timeout", 1, true}, {"64-with-timeout", 64, true}} {
		b.Run(load.name, func(b *testing.B) {
			ours, theirs := plan{}.start(b), overHTTP2(b)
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
