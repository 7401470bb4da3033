package main

import (
	"context"
	"crypto/tls"
	"net"
	"runtime"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"

	"github.com/goxio/goxio/bench/internal/rig"
)

const (
	grpcWindow = 16 << 20
	grpcBuffer = 256 << 10
)

type grpcCodec struct{}

func (grpcCodec) Name() string { return "raw" }

func (grpcCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.(*message).bytes)}, nil
}

func (grpcCodec) Unmarshal(data mem.BufferSlice, v any) error {
	return v.(*message).received(data.Len())
}

var grpcStream = grpc.StreamDesc{StreamName: "Stream", ServerStreams: true, ClientStreams: true}

func serveGRPC(listener net.Listener, w rig.Workload) error {
	return serveGRPCWith(insecure.NewCredentials(), listener, w)
}

func serveGRPCOverTLS(listener net.Listener, w rig.Workload) error {
	certificate, err := rig.SelfSigned()
	if err != nil {
		return err
	}
	return serveGRPCWith(credentials.NewServerTLSFromCert(&certificate), listener, w)
}

func serveGRPCWith(security credentials.TransportCredentials, listener net.Listener, w rig.Workload) error {
	m := &message{bytes: make([]byte, w.Reply), want: w.Request}
	stream := grpcStream
	stream.Handler = func(_ any, s grpc.ServerStream) (err error) {
		for err == nil {
			if err = s.RecvMsg(m); err == nil {
				err = s.SendMsg(m)
			}
		}
		return err
	}
	server := grpc.NewServer(grpc.Creds(security), grpc.ForceServerCodecV2(grpcCodec{}),
		grpc.StaticStreamWindowSize(grpcWindow), grpc.StaticConnWindowSize(grpcWindow),
		grpc.ReadBufferSize(grpcBuffer), grpc.WriteBufferSize(grpcBuffer),
		grpc.NumStreamWorkers(uint32(max(w.Depth, runtime.NumCPU()))))
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "Bench",
		Streams:     []grpc.StreamDesc{stream},
		Methods: []grpc.MethodDesc{{
			MethodName: "Call",
			Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
				return m, decode(m)
			},
		}},
	}, nil)
	return server.Serve(listener)
}

func dialGRPC(security credentials.TransportCredentials, addr string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(security),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(grpcCodec{})), grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(grpcWindow), grpc.WithStaticConnWindowSize(grpcWindow),
		grpc.WithReadBufferSize(grpcBuffer), grpc.WithWriteBufferSize(grpcBuffer))
}

func connectGRPCUnary(addr string, w rig.Workload) ([]rig.Loop, error) {
	return connectGRPCWith(insecure.NewCredentials(), addr, w)
}

// connectGRPCOverTLS trusts any server: that is this program's own child.
func connectGRPCOverTLS(addr string, w rig.Workload) ([]rig.Loop, error) {
	return connectGRPCWith(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true}), addr, w)
}

func connectGRPCWith(security credentials.TransportCredentials, addr string, w rig.Workload) (loops []rig.Loop, err error) {
	conn, err := dialGRPC(security, addr)
	if err != nil {
		return nil, err
	}
	m := &message{bytes: make([]byte, w.Request), want: w.Reply}
	for range w.Depth {
		loops = append(loops, callLoop(w, func(ctx context.Context) error { return conn.Invoke(ctx, "/Bench/Call", m, m) }))
	}
	return loops, nil
}

func connectGRPCStream(addr string, w rig.Workload) ([]rig.Loop, error) {
	conn, err := dialGRPC(insecure.NewCredentials(), addr)
	if err != nil {
		return nil, err
	}
	stream, err := conn.NewStream(context.Background(), &grpcStream, "/Bench/Stream")
	if err != nil {
		return nil, err
	}
	m := &message{bytes: make([]byte, w.Request), want: w.Reply}
	return []rig.Loop{streamLoop(w, func() error { return stream.SendMsg(m) }, func() error { return stream.RecvMsg(m) })}, nil
}
