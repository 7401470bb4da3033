package rdmalab

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/mempool"
)

func keepsTheContract(t *testing.T, lab *Lab) {
	transporttest.Run(t, func() transport.Transport { return rdma.New(rdma.Config{Provider: lab.Provider}) }, lab.Addr(1).String())
}

// Both sides flood from the smallest window, in writes of every size.
func streamsBothWays(t *testing.T, lab *Lab) {
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	stream := noise(2 << 20)
	write := func(e end, seed uint64) error {
		random := rand.New(rand.NewPCG(seed, 0))
		for rest := stream; len(rest) > 0; {
			var pieces []transport.Piece
			for range 1 + random.IntN(4) {
				n := min(len(rest), random.IntN(1<<random.IntN(17)))
				pieces, rest = append(pieces, transport.Piece{Bytes: rest[:n]}), rest[n:]
			}
			if err := e.send(pieces...); err != nil {
				return err
			}
		}
		return nil
	}
	check(t, together(
		func() error { return write(a, 1) }, func() error { return b.expect(stream) },
		func() error { return write(b, 2) }, func() error { return a.expect(stream) }))
}

func closeDeliversWrittenBytes(t *testing.T, lab *Lab) {
	a, b := lab.pair(t, rdma.Config{CloseWait: patient}).connect(t)
	stream := noise(1 << 20)
	n, err := a.fill(stream)
	check(t, err)
	a.Close()
	if _, err := a.Write([]transport.Piece{{Bytes: stream}}); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Write after Close: %v", err)
	}
	check(t, b.expect(stream[:n]))
	if err := b.failure(); n == 0 || !errors.Is(err, io.EOF) {
		t.Errorf("after %d bytes: %v, want EOF", n, err)
	}
}

// The listener writes and closes at once, often before the dialler's first packet has come.
func listenersLastWordsArrive(t *testing.T, lab *Lab) {
	p := lab.pair(t, rdma.Config{CloseWait: patient})
	words := noise(100)
	for range 10 {
		check(t, together(func() error {
			h := must(p.ln.Accept())
			defer h.Close()
			if n, err := h.Write([]transport.Piece{{Bytes: words}}); n != len(words) {
				t.Errorf("the first write took %d bytes: %v", n, err)
			}
			return nil
		}, func() error {
			h, err := p.client.Dial(patience(t), p.target, nil)
			if err != nil {
				return err
			}
			defer h.Close()
			return newEnd(h).expect(words)
		}))
	}
}

// The model fails the test at any receiver-not-ready; Soft-RoCE counts them, and on iWARP one ends the connection.
func slowReaderStopsWriterWithoutRNR(t *testing.T, lab *Lab) {
	notReady := func() string {
		if lab.Model != nil || lab.Profile.IWARP {
			return ""
		}
		return Shell(t, "cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/*rnr*")
	}
	before := notReady()
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	stream := noise(10 * 32 * 8 << 10) // ten times the deepest receive queue
	n, err := a.fill(stream)
	if err != nil || n > len(stream)/10 {
		t.Fatalf("%d bytes were taken with nobody reading: %v", n, err)
	}
	check(t, together(func() error { return a.write(stream[n:]) }, func() error { return b.expect(stream) }))
	if after := notReady(); after != before {
		t.Errorf("receiver-not-ready counters went from %v to %v", strings.Fields(before), strings.Fields(after))
	}
}

func placesPayloads(t *testing.T, lab *Lab) {
	pool := newPool(t)
	lab, copied := lab.metered()
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	for _, n := range []int{1, 4097, 1 << 20, 5<<20 + 1} {
		check(t, place(pool, a, b, n))
		check(t, place(pool, b, a, n))
	}
	for n := range 150 { // more sizes than are kept registered where windows are loose
		check(t, place(pool, a, b, 4200+n))
	}
	const size = packetSize + 1
	check(t, place(pool, a, b, size))
	before := lab.Counts()
	copied.Store(0)
	for range 300 { // more than a window has keys
		check(t, place(pool, a, b, size))
	}
	now := lab.Counts()
	if moved := now.SentBytes + now.WrittenBytes - before.SentBytes - before.WrittenBytes - copied.Load(); now.Registrations > before.Registrations+8 ||
		copied.Load() > 300*64 || moved != 300*size || lab.Windows != (now.WrittenBytes > before.WrittenBytes) {
		t.Errorf("payloads were copied or registered: from %+v to %+v, with %d bytes in packets", before, now, copied.Load())
	}
	wrapped := mempool.Wrap(make([]byte, 64), nil)
	defer wrapped.Release()
	_, exposed := b.Expose(wrapped, wrapped.Bytes(), false, true)
	if _, ok := b.Grant(wrapped, wrapped.Bytes()); ok || exposed || a.CanPlace(wrapped) || a.CanPlace(nil) {
		t.Error("memory of the Go heap was offered to the device")
	}
}

// Each end's inbox waits for pieces while it has no link credit to say that it is ready for them.
func placesBothWaysAtOnce(t *testing.T, lab *Lab) {
	const size, chunk, grants = 256 << 10, 4 << 10, 3
	pool := newPool(t)
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	var actors []func() error
	for _, ends := range [][2]end{{a, b}, {b, a}} {
		from, to := ends[0], ends[1]
		source, sink := must(pool.TryGet(grants*size)), must(pool.TryGet(grants*size))
		defer source.Release()
		defer sink.Release()
		copy(source.Bytes(), noise(grants*size))
		var targets [grants]transport.Target
		for i := range targets {
			targets[i] = must(grant(from, to, sink, sink.Bytes()[i*size:][:size]))
		}
		var pieces []transport.Piece
		order := rand.New(rand.NewPCG(1, 2)).Perm(grants * size / chunk)
		for _, n := range order {
			target := targets[n*chunk/size]
			target.Addr += uint64(n * chunk % size)
			pieces = append(pieces, transport.Piece{Bytes: source.Bytes()[n*chunk:][:chunk], Buffer: source, Placed: true, Target: target},
				transport.Piece{Bytes: []byte{byte(n)}})
		}
		actors = append(actors, func() error { return from.send(pieces...) }, func() error {
			for _, n := range order {
				if err := to.expect([]byte{byte(n)}); err != nil {
					return err
				} else if !bytes.Equal(sink.Bytes()[n*chunk:][:chunk], source.Bytes()[n*chunk:][:chunk]) {
					t.Errorf("the stream overtook piece %d", n)
				}
			}
			return nil
		})
	}
	check(t, together(actors...))
}

func closeDeliversPlacedPieces(t *testing.T, lab *Lab) {
	const size = 64 << 10
	pool := newPool(t)
	a, b := lab.pair(t, rdma.Config{CloseWait: patient}).connect(t)
	source, sink := must(pool.TryGet(size)), must(pool.TryGet(size))
	defer source.Release()
	defer sink.Release()
	copy(source.Bytes(), noise(size))
	target := must(grant(a, b, sink, sink.Bytes()))
	check(t, a.send(transport.Piece{Bytes: source.Bytes(), Buffer: source, Placed: true, Target: target}, transport.Piece{Bytes: []byte{7}}))
	a.Close()
	check(t, b.expect([]byte{7}))
	if err := b.failure(); !errors.Is(err, io.EOF) || !bytes.Equal(source.Bytes(), sink.Bytes()) {
		t.Errorf("the payload is damaged, or the end is %v", err)
	}
}

// The owner makes no call meanwhile, and the vector is longer than the send queue.
func accessesOneSidedly(t *testing.T, lab *Lab) {
	pool := newPool(t)
	p := lab.pair(t, rdma.Config{})
	a, b := p.connect(t)
	accessVector(t, lab, pool, a, b)
	a, b = p.connect(t)
	accessVector(t, lab, pool, b, a)
}

func accessVector(t *testing.T, lab *Lab, pool *mempool.Pool, a, b end) {
	const blocks, block = 200, 512
	const size = blocks*block + 1<<20 + 1
	far, near := must(pool.TryGet(size)), must(pool.TryGet(size))
	defer far.Release()
	defer near.Release()
	for _, write := range []bool{true, false} {
		target, ok := b.Expose(far, far.Bytes(), !write, write)
		if ok != (write || lab.reads()) {
			t.Fatalf("Expose for writing=%v: %v", write, ok)
		} else if !ok {
			return
		}
		check(t, reach(a, b, near))
		var pieces []transport.Piece
		for at := 0; at < size; {
			n := block
			if at == blocks*block {
				n = size - at
			}
			pieces = append(pieces, transport.Piece{Bytes: near.Bytes()[at:][:n], Buffer: near, Target: transport.Target{Addr: target.Addr + uint64(at), Key: target.Key}})
			at += n
		}
		copy(near.Bytes(), noise(size))
		before := lab.Counts()
		check(t, a.access(write, pieces...))
		now := lab.Counts()
		if !bytes.Equal(near.Bytes(), far.Bytes()) || now.ReadBytes+now.WrittenBytes-before.ReadBytes-before.WrittenBytes != size {
			t.Errorf("writing=%v: the data differ, or were not moved by the device: from %+v to %+v", write, before, now)
		}
		if !write {
			wantError(t, a.access(true, pieces[0]), lab.accessError()) // it is exposed for reading only
			wantError(t, a.access(false, pieces[0]), lab.accessError())
		}
	}
}

// Nobody reads or writes after the one payload.
func loneWriteIsReleased(t *testing.T, lab *Lab) {
	pool := newPool(t)
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	source, sink := must(pool.TryGet(4096)), must(pool.TryGet(4096))
	target := must(grant(a, b, sink, sink.Bytes()))
	sink.Release()
	check(t, a.send(transport.Piece{Bytes: source.Bytes(), Buffer: source, Placed: true, Target: target}))
	source.Release()
	Eventually(t, "only the granted buffer is held", func() bool { return pool.Stats().Buffers == 1 })
}

// A grant that a dead path keeps from being revoked is answered by Close, and only then.
func deadPathEndsRevocation(t *testing.T, lab *Lab) {
	pool := newPool(t)
	a, b := lab.pair(t, rdma.Config{}).connect(t)
	source, sink := must(pool.TryGet(4096)), must(pool.TryGet(4096))
	defer source.Release()
	defer sink.Release()
	target, _ := b.Grant(sink, sink.Bytes())
	check(t, exchange(b, a, 1))

	lab.SetLoss(1, true)
	check(t, b.write([]byte{1}))
	canary, revoked := noise(4096), make(chan struct{})
	if !b.Revoke(target, func() { copy(sink.Bytes(), canary); close(revoked) }) {
		t.Fatal("Revoke claims to be done without the device")
	}
	wantError(t, b.failure(), "transport retry counter exceeded")
	b.Close()
	select {
	case <-revoked:
	default:
		t.Fatal("Close left a revocation unanswered")
	}
	lab.SetLoss(1, false)
	_ = a.send(transport.Piece{Bytes: source.Bytes(), Buffer: source, Placed: true, Target: target})
	_ = a.failure()
	if !bytes.Equal(sink.Bytes(), canary) {
		t.Error("the peer wrote after the revocation")
	}
}
