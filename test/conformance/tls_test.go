package conformance

import (
	"testing"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/secure"
)

func TestTLS(t *testing.T) {
	config := testca.New(t).Config("node")
	Run(t, Transport{Allocates: true, Slowness: 4, Open: func(*testing.T) Network {
		return Network{
			Listen: func() string { return "tls://127.0.0.1:0" },
			Install: func(all map[string]transport.Transport, _ *trace.Log) {
				all[transport.TLS] = secure.New(config, nil)
			},
		}
	}})
}
