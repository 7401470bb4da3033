package xiogrpc_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

var echoing = plan{service: service{duplex: func(stream testpb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = stream.Send(&testpb.StreamingOutputCallResponse{Payload: request.Payload})
		}
		if err != nil {
			return err
		}
	}
}}}

func TestAStreamSurvivesAHundredCuts(t *testing.T) {
	echoing.run(t, func(t *testing.T, r *rig) {
		r.network.SetFaults("client", "server", xiotest.Faults{Delay: time.Millisecond}) // so that bytes are under way
		body := func(i int) []byte {
			p := make([]byte, i*i*31%40_000)
			_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(p)
			return p
		}
		stream, err := r.FullDuplexCall(t.Context())
		must(t, err)
		const messages = 400
		go func() {
			for i := range messages {
				if err := stream.Send(&testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: body(i)}}); err != nil {
					t.Error(err)
				}
			}
			_ = stream.CloseSend()
		}()
		var cuts int
		for i := range messages {
			reply, err := stream.Recv()
			if must(t, err); !bytes.Equal(reply.Payload.GetBody(), body(i)) {
				t.Fatalf("message %d came back changed", i)
			}
			if cuts < i/2 && cuts < 100 && r.network.Cut("client", "server") > 0 {
				cuts++
			}
		}
		if _, err := stream.Recv(); !errors.Is(err, io.EOF) || cuts != 100 {
			t.Errorf("after %d cuts it ended with %v", cuts, err)
		}
	})
}

func TestCancellationPassesAFullStream(t *testing.T) {
	var failed chan error
	virtually(t, func() plan {
		failed = make(chan error)
		return plan{service: service{duplex: func(stream testpb.TestService_FullDuplexCallServer) (err error) {
			for err == nil {
				err = stream.Send(&testpb.StreamingOutputCallResponse{Payload: payload(1 << 20)})
			}
			failed <- err
			return err
		}}}
	}, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		stream, err := r.FullDuplexCall(ctx)
		must(t, err)
		go func() { failed <- stream.Send(&testpb.StreamingOutputCallRequest{Payload: payload(1 << 20)}) }()
		synctest.Wait()
		_, err = r.EmptyCall(ctx, &testpb.Empty{})
		must(t, err)
		cancel()
		for range 2 {
			if err := <-failed; !errors.Is(err, io.EOF) && status.Code(err) != codes.Canceled {
				t.Errorf("a Send gave %v", err)
			}
		}
		wantCode(t, drain(stream), codes.Canceled, xio.ErrOutcomeUnknown)
	})
}

func TestShutdownLetsAStreamFinish(t *testing.T) {
	echoing.run(t, func(t *testing.T, r *rig) {
		stream, err := r.FullDuplexCall(t.Context())
		must(t, err)
		synctest.Wait()
		stopped := make(chan error)
		go func() { stopped <- r.serverEnd.Shutdown(t.Context()) }()
		time.Sleep(time.Second)
		must(t, stream.Send(&testpb.StreamingOutputCallRequest{}))
		_, err = stream.Recv()
		must(t, errors.Join(err, stream.CloseSend(), drain(stream), <-stopped))
	})
}

func TestTheNumberOfMessages(t *testing.T) {
	echoing.run(t, func(t *testing.T, r *rig) {
		call := func(method string, messages int) error {
			stream, err := r.client.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, "/grpc.testing.TestService/"+method)
			must(t, err)
			for range messages {
				_ = stream.SendMsg(&testpb.Empty{})
			}
			_ = stream.CloseSend()
			return stream.RecvMsg(&testpb.Empty{})
		}
		must(t, errors.Join(call("EmptyCall", 1), call("FullDuplexCall", 1)))
		for _, messages := range []int{0, 2} {
			wantCode(t, call("EmptyCall", messages), codes.Internal, nil)
			wantCode(t, call("FullDuplexCall", messages), codes.Internal, xio.ErrOutcomeUnknown)
		}
		wantCode(t, call("None", 1), codes.Unimplemented, nil)
		wantCode(t, r.client.Invoke(t.Context(), "/grpc.testing.TestService/FullDuplexCall", &testpb.Empty{}, &testpb.Empty{}), codes.Unimplemented, nil)
	})
}
