package rdmalab

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
	"github.com/goxio/goxio/test/conformance"
	"github.com/goxio/goxio/xio"
)

const guestSlowness = 30

func install(provider verbs.Provider) func(map[string]transport.Transport, *trace.Log) {
	return func(all map[string]transport.Transport, log *trace.Log) {
		all[transport.RDMA] = rdma.New(rdma.Config{Log: log, Provider: provider})
	}
}

func TestConformance(t *testing.T) {
	for _, profile := range verbstest.Profiles {
		t.Run(profile.Name, func(t *testing.T) {
			conformance.Run(t, conformance.Transport{Slowness: 7, Allocates: true, Open: func(t *testing.T) conformance.Network {
				lab := Model(t, verbstest.Config{Profile: profile})
				return conformance.Network{Listen: lab.Addr(1).String, Install: install(lab.Provider)}
			}})
		})
	}
}

func TestGuestConformance(t *testing.T) {
	RequireGuest(t)
	openDevices(t)
	// Under emulation every handler looks slow and is handed to a worker, which allocates.
	// TestGuestHandlesDoNotAllocate covers the transport itself.
	conformance.Run(t, conformance.Transport{Slowness: guestSlowness, Processes: true, Allocates: true, Open: func(t *testing.T) conformance.Network {
		return conformance.Network{Listen: Guest(t).Addr(1).String}
	}})
}

// TestNamedAdapters is the suite that scripts/rdma-check runs. It breaks no device.
func TestNamedAdapters(t *testing.T) {
	server, client := os.Getenv("GOXIO_RDMA_SERVER"), os.Getenv("GOXIO_RDMA_CLIENT")
	if server == "" || client == "" {
		t.Skip("needs real adapters: run `make rdma-check`")
	}
	openDevices(t)
	slowness := 1
	if InGuest() {
		slowness = guestSlowness
	}
	conformance.Run(t, conformance.Transport{Slowness: slowness, Processes: true, Allocates: InGuest(), Open: func(t *testing.T) conformance.Network {
		checkLeaks(t)
		return conformance.Network{
			Listen: transport.Address{Scheme: transport.RDMA, Host: server}.String,
			Dial:   func(bound string) string { return bound + "?from=" + client },
		}
	}})
}

func (l *Lab) endpoint(t *testing.T, cfg xio.Config) *xio.Endpoint {
	return endpointOn(t, l.Provider, cfg)
}

func endpointOn(t *testing.T, provider verbs.Provider, cfg xio.Config) *xio.Endpoint {
	cfg.Poll = xio.NoPoll // spinning would starve the guest's kernel, which is the adapter
	e := must(xio.New(cfg))
	install(provider)(core.Unseal(e).Host.Transports(), core.Unseal(e).Log)
	t.Cleanup(func() {
		e.Close()
		Eventually(t, "all buffers are back", func() bool { return e.Pool().Stats().Buffers == 0 })
	})
	return e
}

// serve listens on the adapters, and returns the URIs that reach them across their cables.
func (l *Lab) serve(t *testing.T, e *xio.Endpoint, h xio.Handler, adapters ...int) (uris []string) {
	for _, adapter := range adapters {
		ln, err := e.Listen(t.Context(), h, l.Addr(adapter).String())
		check(t, err)
		uris = append(uris, l.Across(adapter, must(transport.ParseAddress(ln.Addrs()[0])).Port).String())
	}
	return uris
}

var echo = xio.Handler{Inline: true, Message: func(r *xio.Request) { _ = r.Reply(r.Message) }}

// A journal keeps a session's events.
type journal struct {
	mu     sync.Mutex
	events []xio.Event
}

func (j *journal) add(e xio.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, e)
}

func (j *journal) count(kind xio.EventKind) (n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.events {
		if e.Kind == kind {
			n++
		}
	}
	return n
}

// cause returns the first event's error that has the text, or nil.
func (j *journal) cause(text string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.events {
		if e.Err != nil && bytes.Contains([]byte(e.Err.Error()), []byte(text)) {
			return e.Err
		}
	}
	return nil
}

func dial(t *testing.T, e *xio.Endpoint, uris ...string) (*xio.Session, *journal) {
	t.Helper()
	j := new(journal)
	s, err := e.DialWith(patience(t), xio.DialConfig{NoUpgrade: true, Handler: xio.Handler{Event: j.add}}, uris...)
	check(t, err)
	return s, j
}

// A load keeps numbered calls in flight, small and large, and checks that its handler
// sees each once and in order.
type load struct {
	t        *testing.T
	payload  []byte
	handled  atomic.Uint64
	last     time.Time
	maxPause atomic.Int64
}

func newLoad(t *testing.T) *load { return &load{t: t, payload: noise(200 << 10)} }

func (l *load) data(n uint64) []byte {
	if n%32 == 0 {
		return l.payload[n%1024:]
	}
	return l.payload[n%1024:][:64]
}

func (l *load) handler() xio.Handler {
	return xio.Handler{Inline: true, Message: func(r *xio.Request) {
		n := binary.LittleEndian.Uint64(r.Header)
		if now := time.Now(); n > 1 {
			l.maxPause.Store(max(l.maxPause.Load(), int64(now.Sub(l.last))))
		}
		l.last = time.Now()
		if want := l.handled.Add(1); n != want || !bytes.Equal(r.Bytes(), l.data(n)) {
			l.t.Errorf("message %d came in the place of %d, or was damaged", n, want)
		}
		_ = r.Reply(r.Message)
	}}
}

// start makes calls until stop, or the first failure. stop returns the errors of all calls.
func (l *load) start(s *xio.Session) (stop func() []error) {
	const depth = 8
	ctx, cancel := context.WithCancel(l.t.Context())
	outcomes, result := make(chan error, depth), make(chan []error, 1)
	go func() {
		var failures []error
		for n, pending := uint64(1), 0; ; {
			if pending < depth && ctx.Err() == nil && failures == nil {
				want := l.data(n)
				m := xio.Message{Header: binary.LittleEndian.AppendUint64(nil, n), Data: xio.Plain(want)}
				if err := s.Start(context.Background(), m, xio.Op{OnReply: func(r *xio.Reply, err error) {
					if err == nil && !bytes.Equal(r.Bytes(), want) {
						err = errors.New("a reply was damaged")
					}
					outcomes <- err
				}}); err != nil {
					outcomes <- err
				}
				n, pending = n+1, pending+1
			} else if pending == 0 {
				result <- failures
				return
			} else if err := <-outcomes; err != nil {
				failures, pending = append(failures, err), pending-1
			} else {
				pending--
			}
		}
	}()
	return func() []error { cancel(); return <-result }
}

// flowsOver waits until the load makes progress over a link to the given host.
func (l *load) flowsOver(s *xio.Session, scheme, host string) {
	l.t.Helper()
	Eventually(l.t, fmt.Sprintf("the session is on %s://%s", scheme, host), func() bool {
		if err := s.Err(); err != nil {
			l.t.Fatal(err)
		}
		remote, _ := transport.ParseAddress(s.Snapshot().Remote)
		return remote.Scheme == scheme && remote.Host == host
	})
	from := l.handled.Load()
	Eventually(l.t, "traffic flows", func() bool { return l.handled.Load() > from+100 })
}
