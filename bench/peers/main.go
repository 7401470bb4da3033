// Peers measures other Go RPC libraries between two processes on loopback, and prints one
// JSON object.
//
//	go run ./peers grpc-unary|grpc-tls|grpc-stream|drpc-unary|drpc-stream a|b|c|d DURATION
//
// Messages are raw bytes, so that no peer pays for protobuf.
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"os"
	"time"

	"github.com/goxio/goxio/bench/internal/rig"
)

type peer struct {
	serve   func(net.Listener, rig.Workload) error
	connect func(addr string, w rig.Workload) ([]rig.Loop, error)
}

var peers = map[string]peer{
	"grpc-unary":  {serveGRPC, connectGRPCUnary},
	"grpc-stream": {serveGRPC, connectGRPCStream},
	"grpc-tls":    {serveGRPCOverTLS, connectGRPCOverTLS},
	"drpc-unary":  {serveDRPC, connectDRPCUnary},
	"drpc-stream": {serveDRPC, connectDRPC},
}

func main() {
	log.SetFlags(0)
	const usage = "usage: peers grpc-unary|grpc-tls|grpc-stream|drpc-unary|drpc-stream a|b|c|d DURATION"
	if len(os.Args) != 4 {
		log.Fatal(usage)
	}
	p, knownPeer := peers[os.Args[1]]
	w, knownLoad := rig.Workloads[os.Args[2]]
	duration, err := time.ParseDuration(os.Args[3])
	if !knownPeer || !knownLoad || err != nil {
		log.Fatal(usage)
	}
	program := rig.Program{
		Serve: func() (string, error) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return "", err
			}
			go func() { log.Fatal("peers: ", p.serve(listener, w)) }()
			return listener.Addr().String(), nil
		},
		Measure: func(addr string) (f rig.Figures, err error) {
			loops, err := p.connect(addr, w)
			if err != nil {
				return f, err
			}
			if _, _, err = rig.Pass(rig.Warmup, loops...); err == nil {
				f, _, err = rig.Pass(duration, loops...)
			}
			f.BytesPerSec = f.OpsPerSec * float64(w.Request)
			return f, err
		},
	}
	if err := program.Run(); err != nil {
		log.Fatal("peers: ", err)
	}
}

// callLoop repeats one blocking call, with a timeout for each, as goxio's everyday call has.
func callLoop(w rig.Workload, call func(context.Context) error) rig.Loop {
	return rig.Repeat(w.Depth == 1, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return call(ctx)
	})
}

// streamLoop keeps w.Depth requests in flight on one stream, from a single goroutine: that
// spares a hand-off, and the replies are too small to block the server.
func streamLoop(w rig.Workload, send, receive func() error) rig.Loop {
	return rig.Loop{Timed: w.Depth == 1, Run: func(m *rig.Meter) error {
		for inFlight := 0; ; inFlight-- {
			for ; inFlight < w.Depth && m.Running(); inFlight++ {
				if err := send(); err != nil {
					return err
				}
			}
			if inFlight == 0 {
				return nil
			}
			if err := receive(); err != nil {
				return err
			}
			m.Count()
		}
	}}
}

// A message is sent from its bytes. Of a received one only the length is kept, so that no
// peer pays for a copy that its application might avoid.
type message struct {
	bytes []byte
	want  int
}

var errLength = errors.New("a message has the wrong length")

func (m *message) received(n int) error {
	if n != m.want {
		return errLength
	}
	return nil
}
