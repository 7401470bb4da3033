package stream_test

import (
	"net"
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/stream"
	"github.com/goxio/goxio/internal/transport/transporttest"
)

func TestContractOverSockets(t *testing.T) {
	transporttest.Run(t, func() transport.Transport {
		return stream.New(transport.TCP, new(net.Dialer).DialContext, new(net.ListenConfig).Listen)
	}, "tcp://127.0.0.1:0")
}
