package rdmalab

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
)

func setupErrorsNameTheirCause(t *testing.T, lab *Lab) {
	p := lab.pair(t, rdma.Config{})
	ctx := patience(t)

	_, err := p.client.Listen(ctx, p.ln.Addr())
	if !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a port in use: %v", err)
	}
	_, err = p.client.Listen(ctx, transport.Address{Scheme: transport.RDMA, Host: "127.0.0.9"})
	wantError(t, err, "no RDMA device has or reaches this address", "rdma link")
	_, err = lab.transport(t, rdma.Config{MaxPinned: 4096}).Dial(ctx, p.target, nil)
	wantError(t, err, "need 512 KiB", "limit is 4 KiB", "raise MaxPinnedMemory")

	newer := &tap{Provider: lab.Provider, onParams: func(p *verbs.ConnParams) { p.Data[4]++ }}
	_, err = lab.transport(t, rdma.Config{Provider: newer}).Dial(ctx, p.target, nil)
	wantError(t, err, "version 2 was offered", "only version 1")
	stranger := &tap{Provider: lab.Provider, onParams: func(p *verbs.ConnParams) { p.Data = nil }}
	_, err = lab.transport(t, rdma.Config{Provider: stranger}).Dial(ctx, p.target, nil)
	wantError(t, err, "does not speak")

	// On iWARP this dial may still arrive once the cable has healed, so it has a listener to itself.
	spare := lab.pair(t, rdma.Config{}).target
	lab.SetLoss(1, true)
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if _, err = p.client.Dial(brief, spare, nil); !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, syscall.ETIMEDOUT) {
		t.Errorf("a dead cable: %v", err)
	}
	lab.SetLoss(1, false)

	p.connect(t)
	p.ln.Close()
	if _, err = p.client.Dial(ctx, p.target, nil); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("no listener: %v", err)
	}
}

// brokenAccepts returns a provider on which rdma_accept fails with EINVAL until heal.
// In the guest it asks for more READs than the device has, so the failure is the real one.
func brokenAccepts(lab *Lab) (provider verbs.Provider, heal func()) {
	if lab.Model != nil {
		lab.Model.SetFaults(verbstest.Faults{Calls: map[string]syscall.Errno{"rdma_accept": syscall.EINVAL}})
		return lab.Provider, func() { lab.Model.SetFaults(verbstest.Faults{}) }
	}
	var healed atomic.Bool
	return &tap{Provider: lab.Provider, onParams: func(p *verbs.ConnParams) {
		if !healed.Load() {
			p.ResponderResources = 129
		}
	}}, func() { healed.Store(true) }
}

func failedAcceptTellsDialler(t *testing.T, lab *Lab) {
	core, lines := observer.New(zap.WarnLevel)
	provider, heal := brokenAccepts(lab)
	ln := listen(t, lab.transport(t, rdma.Config{Provider: provider, Log: must(trace.New(zap.New(core)))}), lab.Addr(1))
	p := pair{lab.transport(t, rdma.Config{}), ln, lab.Across(1, ln.Addr().Port)}
	for range 20 {
		_, err := p.client.Dial(patience(t), p.target, nil)
		wantError(t, err, "rdma_accept: invalid argument")
	}
	heal()
	p.connect(t)
	if all := lines.All(); len(all) != 5 || all[4].ContextMap()["count"] != uint64(16) {
		t.Errorf("20 failures were logged as %v", all)
	}
}

// Dials are abandoned at every step, while their listener closes with requests unanswered.
func closesWithEventsPending(t *testing.T, lab *Lab) {
	server, client := lab.transport(t, rdma.Config{}), lab.transport(t, rdma.Config{})
	for round := range 10 {
		ln := listen(t, server, lab.Addr(1))
		delay := func(n int) time.Duration { return 20 * time.Microsecond << (n % 10) }
		actors := []func() error{func() error { time.Sleep(delay(round)); return ln.Close() }}
		for i := range 8 {
			actors = append(actors, func() error {
				ctx, cancel := context.WithTimeout(t.Context(), delay(round+i))
				defer cancel()
				if h, err := client.Dial(ctx, lab.Across(1, ln.Addr().Port), nil); err == nil {
					return h.Close()
				}
				return nil
			})
		}
		check(t, together(actors...))
		if _, err := ln.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Fatalf("Accept after Close: %v", err)
		}
	}
	Eventually(t, "only the two event channels are left", func() bool { return lab.Counts().Objects == 2 })
}

func portDownFailsHandles(t *testing.T, lab *Lab) {
	p := lab.pair(t, rdma.Config{})
	other := listen(t, lab.transport(t, rdma.Config{}), lab.Addr(3))
	c, d := pair{p.client, other, lab.Across(3, other.Addr().Port)}.connect(t)
	a, b := p.connect(t)
	lab.SetPort(1, false)
	wantError(t, b.failure(), "port 1 of", "is down", "cable") // it is idle, so only the event can tell
	check(t, exchange(c, d, 4096))
	a.Close()
	b.Close()
	lab.SetPort(1, true)
	p.reconnect(t)
}

// reconnect dials until it succeeds.
func (p pair) reconnect(t *testing.T) {
	t.Helper()
	Eventually(t, "a dial succeeds", func() bool {
		h, err := p.client.Dial(patience(t), p.target, nil)
		if err != nil {
			t.Log(err)
			time.Sleep(50 * time.Millisecond)
			return false
		}
		defer h.Close()
		accepted := must(p.ln.Accept())
		defer accepted.Close()
		check(t, exchange(newEnd(h), newEnd(accepted), 64<<10))
		return true
	})
}

func listenerSurvivesDeviceRemoval(t *testing.T, lab *Lab) {
	p := lab.pair(t, rdma.Config{})
	wildcard := listen(t, lab.transport(t, rdma.Config{}), transport.Address{Scheme: transport.RDMA})
	a, b := p.connect(t)
	lab.RemoveAdapter(1)
	wantError(t, b.failure(), "device removed")
	b.Close()
	_ = a.failure()
	a.Close()
	lab.AddAdapter(1)
	p.reconnect(t)

	// With no connection and no bound listener, no event tells the process to let go.
	p.ln.Close()
	lab.RemoveAdapter(1)
	lab.AddAdapter(1)
	pair{p.client, wildcard, lab.Across(1, wildcard.Addr().Port)}.reconnect(t)
}

func tracesSetup(t *testing.T, lab *Lab) {
	core, lines := observer.New(trace.Level)
	log := must(trace.New(zap.New(core)))
	p := lab.pair(t, rdma.Config{})
	h, err := lab.transport(t, rdma.Config{Log: log}).Dial(patience(t), p.target, log.With(trace.ID("handle", 7)))
	check(t, err)
	h.Close()
	var got []string
	for _, line := range lines.All() {
		fields := line.ContextMap()
		if event, ok := fields["event"].(string); ok {
			got = append(got, event)
		} else {
			got = append(got, line.Message)
		}
		if line.Message == "rdma qp created" && (fields["qp"] == nil || fields["inline"] == nil || fields["handle"] != "0000000000000007") {
			t.Errorf("the QP is traced as %v", fields)
		}
	}
	rest := got
	for _, want := range []string{"address resolved", "route resolved", "rdma device opened", "rdma pool registered",
		"rdma cq chosen", "rdma qp created", "rdma receives posted", "established", "rdma device closed"} {
		i := slices.Index(rest, want)
		if i < 0 {
			t.Fatalf("%q is missing or out of order in %q", want, got)
		}
		rest = rest[i:]
	}
}
