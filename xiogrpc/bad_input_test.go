package xiogrpc_test

import (
	"io"
	"testing"
	"testing/synctest"

	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
	"github.com/goxio/goxio/xiogrpc"
)

func seed(f *testing.F) {
	for _, bytes := range []string{
		"", "\x00\x00\x00", "\x01\x03\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x00", "\x03\xff\xff\xff\xff", "\x09\x00\x00\x00\x00",
		"\x02\x01\x00\x00\x00\x00\x03\x01\x00\x00\x00\xff", "\x02\x01\x00\x00\x00\x05", "\x04\x05\x00\x00\x00\x00\x00\x05\x00\x00",
	} {
		f.Add([]byte(bytes), uint8(len(bytes)))
	}
}

func segments(bytes []byte, n uint8) []xio.Segment {
	return xio.Plain(bytes, bytes, bytes)[:n%4]
}

// Whatever a client sends, its call ends, and the server serves the next.
func FuzzServer(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, bytes []byte, n uint8) {
		echoing.run(t, func(t *testing.T, r *rig) {
			s, err := endpoint(t, xio.Config{Network: r.network.Host("other")}).Dial(t.Context(), "tcp://server:1")
			must(t, err)
			reply, _ := s.Call(t.Context(), xio.Message{Header: []byte(testpb.TestService_EmptyCall_FullMethodName), Data: segments(bytes, n)})
			reply.Release()
			stream, err := s.OpenStream(t.Context(), []byte(testpb.TestService_FullDuplexCall_FullMethodName))
			must(t, err)
			go func() {
				_, _ = stream.Write(bytes)
				_ = stream.CloseWrite()
			}()
			_, _ = io.Copy(io.Discard, stream)
			must(t, stream.Close())
			r.bothWays(t.Context(), 1, 1, func(err error) { must(t, err) })
		})
	})
}

// Whatever a server sends, the call ends with a status.
func FuzzClient(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, bytes []byte, n uint8) {
		synctest.Test(t, func(t *testing.T) {
			e := endpoint(t, xio.Config{Network: xiotest.NewNetwork(1).Host("server")})
			_, err := e.Listen(t.Context(), xio.Handler{
				Message: func(r *xio.Request) { _ = r.Reply(xio.Message{Data: segments(bytes, n)}) },
				Stream: func(s *xio.Stream) {
					_, _ = s.Write(bytes)
					_ = s.Close()
				},
			}, "tcp://server:1")
			must(t, err)
			client, err := xiogrpc.NewClient(e, xiogrpc.ClientConfig{}, "tcp://server:1")
			must(t, err)
			r := rig{TestServiceClient: testpb.NewTestServiceClient(client)}
			r.bothWays(t.Context(), 1, 1, func(err error) {
				if _, ok := status.FromError(err); !ok {
					t.Errorf("%v has no status", err)
				}
			})
			must(t, client.Close(t.Context()))
		})
	})
}
