package cephwire

import (
	"bytes"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/transport/cephrdma"
	"github.com/goxio/goxio/internal/transport/tcp"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/internal/verbs/verbstest"
	"github.com/goxio/goxio/mempool"
)

func onModel(t *testing.T, profile verbstest.Profile, o cephrdma.Options) Config {
	fabric := verbstest.New(t, verbstest.Config{Profile: profile, AllowRNR: true})
	return Config{Auth: newKeys(), Transport: must(cephrdma.New(cephrdma.Config{Options: o, Provider: fabric, TCP: tcp.New()}))}
}

func TestBothProtocolsRunOnTheRDMAStack(t *testing.T) {
	onBoth(t, func(t *testing.T, loopback string) {
		for _, cfg := range []Config{
			onModel(t, verbstest.MLX5, cephrdma.Options{BufferSize: 8 << 10, ReceiveBuffers: 4}),
			onModel(t, verbstest.IRDMA, cephrdma.Options{CM: true, BufferSize: 8 << 10, ReceiveBuffers: 4}),
			onModel(t, verbstest.CXGB4, cephrdma.Options{CM: true, BufferSize: 8 << 10, ReceiveBuffers: 256}),
		} {
			server, client := newNode(t, peers, cfg), newNode(t, peers, cfg)
			want, arrived := transporttest.Noise(300<<10), make(chan []byte, 1)
			server.deliver = func(_ *conn, in *engine.Incoming) { arrived <- bytes.Clone(messageOf(in).data[0].Bytes) }
			s := client.dial(server.bind(loopback).Addrs())
			if err := send(t.Context(), s, message{data: []mempool.Segment{{Bytes: want}}}); err != nil {
				t.Fatal(err)
			}
			if err := s.Flush(t.Context()); err != nil || !bytes.Equal(<-arrived, want) || s.Status().Reconnects != 0 {
				t.Errorf("%v, with %+v", err, s.Status())
			}
		}
	})
}

func TestPeerOnTheOtherStackIsNamed(t *testing.T) {
	onBoth(t, func(t *testing.T, loopback string) {
		rdma := onModel(t, verbstest.MLX5, cephrdma.Options{})
		plain := Config{Auth: rdma.Auth}
		for _, ends := range [][2]Config{{rdma, plain}, {plain, rdma}} {
			client := newNode(t, lossy, ends[0])
			client.dial(newNode(t, lossy, ends[1]).bind(loopback).Addrs())
			if err := client.waitEvent("closed"); !strings.Contains(err.Error(), "ms_type") {
				t.Errorf("got %v", err)
			}
		}
	})
}
