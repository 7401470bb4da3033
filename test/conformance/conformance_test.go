package conformance

import (
	"fmt"
	"os"
	"testing"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/stream"
	"github.com/goxio/goxio/xio/xiotest"
)

func TestMain(m *testing.M) {
	Child()
	os.Exit(m.Run())
}

var tcp = Transport{Processes: true, Open: func(*testing.T) Network {
	return Network{Listen: func() string { return "tcp://127.0.0.1:0" }}
}}

func TestTCP(t *testing.T) { Run(t, tcp) }

func TestInMemory(t *testing.T) {
	Run(t, Transport{Allocates: true, Open: func(*testing.T) Network {
		host := xiotest.NewNetwork(1).Host("node")
		port := 0
		return Network{
			Listen: func() string { port++; return fmt.Sprintf("tcp://node:%d", port) },
			Install: func(all map[string]transport.Transport, _ *trace.Log) {
				all[transport.TCP] = stream.New(transport.TCP, host.DialContext, host.Listen)
			},
		}
	}})
}
