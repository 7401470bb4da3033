package rdmalab

import (
	"errors"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/mempool"
)

const (
	patient  = time.Hour // as CloseWait: waiting for what cannot come ends the test run
	tinyPool = 1 << 20
)

func killedPeersLeaveTinyPoolWhole(t *testing.T, lab *Lab) {
	p := lab.pair(t, rdma.Config{MaxPinned: tinyPool, CloseWait: 20 * time.Millisecond})
	a, b := p.connect(t)
	stream := noise(1 << 20)
	for i := range 1000 {
		doomed, sender := p.connect(t)
		if _, err := sender.fill(stream); err != nil {
			t.Fatal(err)
		}
		doomed.Close()
		sender.Close()
		if i%20 == 0 {
			check(t, exchange(b, a, 20<<10))
		}
	}
	// The pool holds about a hundred buffers, so a leak of one in ten would have ended the loop.
	check(t, exchange(b, a, 1<<20))

	// A handle gets by on its own buffer, so only a second packet shows that there are some to borrow.
	check(t, together(a.Close, b.Close))
	_, fresh := p.connect(t)
	if n := must(fresh.Write([]transport.Piece{{Bytes: stream}})); n <= 8<<10 {
		t.Errorf("a write took only %d bytes", n)
	}
}

func stalledPeersCannotUseUpPinnedMemory(t *testing.T, lab *Lab) {
	const limit = 4 << 20
	pool := newPool(t)
	p := lab.pair(t, rdma.Config{MaxPinned: limit})
	stream := noise(1 << 20)
	for range 12 {
		// Each opens its window as far as it can, hoards grants, and then stops reading.
		stalled, server := p.connect(t)
		check(t, exchange(stalled, server, 256<<10))
		check(t, exchange(server, stalled, 256<<10))
		sink := must(pool.TryGet(1 << 20))
		server.Grant(sink, sink.Bytes())
		sink.Release()
		_, err := server.fill(stream)
		check(t, err)
	}
	a, b := p.connect(t)
	check(t, exchange(b, a, 256<<10))
	if got := lab.Counts().RegisteredBytes; got > 2*limit {
		t.Errorf("two transports registered %d bytes, with a limit of %d each", got, limit)
	}
}

// pinned returns what the kernel or the model says is pinned.
func pinned(lab *Lab) int64 {
	if lab.Model != nil {
		return lab.Model.Pinned()
	}
	kib := regexp.MustCompile(`VmPin:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))[1]
	return must(strconv.ParseInt(string(kib), 10, 64)) << 10
}

func manyConnections(t *testing.T, lab *Lab) {
	const first, total = 16, 256
	p := lab.pair(t, rdma.Config{})
	var base int64
	var traffic []func() error
	for i := range total {
		if i == first {
			base = pinned(lab)
		}
		a, b := p.connect(t)
		check(t, exchange(b, a, 64))
		traffic = append(traffic, func() error { return errors.Join(exchange(a, b, 40<<10), exchange(b, a, 20<<10)) })
	}
	each := (pinned(lab) - base) / (2 * (total - first)) // both ends are in this process
	t.Logf("%d bytes pinned for each added idle connection", each)
	if each <= 0 || each >= 64<<10 {
		t.Errorf("an idle connection pins %d bytes", each)
	}
	check(t, together(traffic...))
}

func churnKeepsCountsFlat(t *testing.T, lab *Lab) {
	pool := newPool(t)
	p := lab.pair(t, rdma.Config{})
	keepersPeer, keeper := p.connect(t) // keeps the devices open, so that nothing is cleaned up by their closing
	buffers := []*mempool.Buffer{must(pool.TryGet(100)), must(pool.TryGet(100))}
	for _, b := range buffers { // either may be granted below, and stays registered from then on
		keeper.revoke(must(grant(keepersPeer, keeper, b, b.Bytes())))
		b.Release()
	}
	Eventually(t, "both are free", func() bool { return pool.Stats().Buffers == 0 })
	var objects, bytes int64
	for i := range 500 {
		a, b := p.connect(t)
		check(t, place(pool, a, b, 100))
		ends := [2]end{a, b}
		ends[i%2].Close()
		ends[1-i%2].Close()
		if i > 10 {
			awaitStragglers(lab.Counts, objects)
		}
		if now := lab.Counts(); i == 10 {
			objects, bytes = now.Objects, now.RegisteredBytes
		} else if i > 10 && (now.Objects > objects || now.RegisteredBytes != bytes) {
			t.Fatalf("cycle %d: %d objects and %d bytes, after %d and %d", i, now.Objects, now.RegisteredBytes, objects, bytes)
		}
	}
}

func twoDevicesBehindOneListener(t *testing.T, lab *Lab) {
	pool := newPool(t)
	ln := listen(t, lab.transport(t, rdma.Config{}), transport.Address{Scheme: transport.RDMA})
	client := lab.transport(t, rdma.Config{})
	var traffic []func() error
	for _, adapter := range []int{1, 3} {
		a, b := pair{client, ln, lab.Across(adapter, ln.Addr().Port)}.connect(t)
		if got := b.Info(); got.Local.Host != lab.Addr(adapter).Host || got.Remote != a.Info().Local {
			t.Errorf("adapter %d: accepted %+v, dialled %+v", adapter, got, a.Info())
		}
		check(t, place(pool, a, b, 64<<10))
		traffic = append(traffic, func() error { return exchange(b, a, 256<<10) })
	}
	check(t, together(traffic...))
}
