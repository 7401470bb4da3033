// Package conformance is the one suite that every transport must pass, through the public
// API of package xio. After each scenario, goroutines, descriptors and buffers must be back
// where they began.
package conformance

import (
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

// SoakVar names the environment variable that has the slowest scenarios repeat thousands of times.
const SoakVar = "GOXIO_SOAK"

// A Transport describes what the suite runs on.
type Transport struct {
	// Open makes the network of one scenario. Its cleanups run once every endpoint is
	// closed, which is where a transport checks its own counters for leaks.
	Open func(t *testing.T) Network
	// Slowness divides counts and sizes, and stretches timeouts. Zero counts as 1.
	Slowness int
	// CostlyLinks says that a link takes so long to set up that scenarios should make few.
	CostlyLinks bool
	// Processes says that another process, with the default transports, can reach the
	// network's addresses. TestMain must then call Child first.
	Processes bool
	// Allocates says that the transport, or the model under it, allocates per message.
	Allocates bool
}

// A Network is where the endpoints of one scenario live.
type Network struct {
	// Listen returns a URI on which nobody listens yet.
	Listen func() string
	// Dial, if set, turns a bound URI into the one to dial.
	Dial func(bound string) string
	// Install, if set, replaces the transports of each new endpoint.
	Install func(all map[string]transport.Transport, log *trace.Log)
}

// Run runs every scenario as a subtest, one at a time, with the name of its function.
func Run(t *testing.T, transport Transport) {
	for _, scenario := range slices.Concat(scenarios, remoteScenarios, streamScenarios, stripeScenarios) {
		name := runtime.FuncForPC(reflect.ValueOf(scenario).Pointer()).Name()
		t.Run(name[strings.LastIndexByte(name, '.')+1:], func(t *testing.T) { scenario(newRig(t, transport)) })
	}
}

// warmUp has the runtime open its poller, which it never closes.
func warmUp(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	r.Close()
	w.Close()
}
