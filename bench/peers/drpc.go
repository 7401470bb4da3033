package main

import (
	"context"
	"net"

	"storj.io/drpc"
	"storj.io/drpc/drpcconn"
	"storj.io/drpc/drpcmanager"
	"storj.io/drpc/drpcserver"
	"storj.io/drpc/drpcstream"

	"github.com/goxio/goxio/bench/internal/rig"
)

// Large frames and buffers spare drpc most of its system calls on large messages.
var drpcOptions = drpcmanager.Options{
	WriterBufferSize: 256 << 10,
	Stream:           drpcstream.Options{SplitSize: 256 << 10},
}

type drpcCodec struct{}

func (drpcCodec) Marshal(v drpc.Message) ([]byte, error) { return v.(*message).bytes, nil }

func (drpcCodec) Unmarshal(data []byte, v drpc.Message) error {
	return v.(*message).received(len(data))
}

type drpcEcho struct{ *message }

func (e drpcEcho) HandleRPC(stream drpc.Stream, method string) (err error) {
	for err == nil {
		if err = stream.MsgRecv(e.message, drpcCodec{}); err == nil {
			err = stream.MsgSend(e.message, drpcCodec{})
		}
		if method == "/Bench/Call" {
			break
		}
	}
	return err
}

func serveDRPC(listener net.Listener, w rig.Workload) error {
	echo := drpcEcho{&message{bytes: make([]byte, w.Reply), want: w.Request}}
	return drpcserver.NewWithOptions(echo, drpcserver.Options{Manager: drpcOptions}).Serve(context.Background(), listener)
}

func connectDRPC(addr string, w rig.Workload) ([]rig.Loop, error) {
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	conn := drpcconn.NewWithOptions(socket, drpcconn.Options{Manager: drpcOptions})
	stream, err := conn.NewStream(context.Background(), "/Bench/Stream", drpcCodec{})
	if err != nil {
		return nil, err
	}
	m := &message{bytes: make([]byte, w.Request), want: w.Reply}
	return []rig.Loop{streamLoop(w,
		func() error { return stream.MsgSend(m, drpcCodec{}) },
		func() error { return stream.MsgRecv(m, drpcCodec{}) })}, nil
}

// connectDRPCUnary gives each caller a connection, since one carries one call at a time.
func connectDRPCUnary(addr string, w rig.Workload) (loops []rig.Loop, err error) {
	m := &message{bytes: make([]byte, w.Request), want: w.Reply}
	for range w.Depth {
		socket, err := net.Dial("tcp", addr)
		if err != nil {
			return nil, err
		}
		conn := drpcconn.NewWithOptions(socket, drpcconn.Options{Manager: drpcOptions})
		loops = append(loops, callLoop(w, func(ctx context.Context) error { return conn.Invoke(ctx, "/Bench/Call", drpcCodec{}, m, m) }))
	}
	return loops, nil
}
