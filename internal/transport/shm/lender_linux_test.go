package shm

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/mempool"
)

// pass lends p and borrows it. It returns nil if there is no room.
func pass(t testing.TB, from, to *handle, p []byte) *mempool.Buffer {
	loan, ok := from.Lend(nil, p)
	if !ok {
		return nil
	}
	b, err := to.Borrow(loan, len(p))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestFullArenaRecoversAndSparesTheStream(t *testing.T) {
	a, b := pair(t, Config{})
	payload := transporttest.Noise(1 << 20)
	var held []*mempool.Buffer
	for got := pass(t, a, b, payload); got != nil; got = pass(t, a, b, payload) {
		held = append(held, got)
	}
	if len(held) != 16 || a.Alloc(1) != nil {
		t.Errorf("the arena held %d MiB", len(held))
	}
	must(t, transporttest.WriteAll(a, []byte{1}))
	_, err := transporttest.Reader(b).Read(make([]byte, 1))
	must(t, err)
	for _, got := range held {
		got.Release()
	}
	whole := a.Alloc(DefaultArenaSize)
	if whole == nil {
		t.Fatal("the arena did not come back in one piece")
	}
	whole.Release()
}

func TestOneBufferIsLentManyTimesWithNoCopy(t *testing.T) {
	a, b := pair(t, Config{})
	own := a.Alloc(1 << 20)
	defer own.Release()
	for lap := range 3 {
		var held []*mempool.Buffer
		for got := pass(t, a, b, own.Bytes()[5:]); got != nil; got = pass(t, a, b, own.Bytes()[5:]) {
			held = append(held, got)
		}
		if len(held) != maxLoans {
			t.Errorf("%d loans at once", len(held))
		}
		own.Bytes()[5] = byte(lap + 1)
		for _, got := range held {
			if got.Bytes()[0] != byte(lap+1) {
				t.Fatal("the loan is a copy")
			}
			got.Release()
		}
	}
}

func TestBuffersOutliveBothHandles(t *testing.T) {
	a, b := pair(t, Config{})
	want := transporttest.Noise(100_000)
	own, borrowed := a.Alloc(len(want)), pass(t, a, b, want)
	must(t, errors.Join(a.Close(), b.Close()))
	copy(own.Bytes(), want)
	if !bytes.Equal(borrowed.Bytes(), own.Bytes()) {
		t.Error("a buffer changed at Close")
	}
	if _, ok := a.Lend(own, own.Bytes()); ok || a.Alloc(1) != nil {
		t.Error("a closed handle lends")
	}
	borrowed.Bytes()[0]++ // A handler may change a payload of its own user's.
	own.Release()
	borrowed.Release()
}

func TestHeldBytesNeverChange(t *testing.T) {
	const size = 32 * unitSize
	a, b := pair(t, Config{ArenaSize: size})
	rapid.Check(t, func(rt *rapid.T) {
		var held []*mempool.Buffer
		marks := map[*mempool.Buffer]byte{}
		hold := func(buffer *mempool.Buffer, mark byte) {
			if buffer != nil {
				held, marks[buffer] = append(held, buffer), mark
			}
		}
		release := func(i int) {
			buffer := held[i]
			intact := bytes.Count(buffer.Bytes(), []byte{marks[buffer]}) == buffer.Len()
			held = slices.Delete(held, i, i+1)
			if buffer.Release(); !intact {
				rt.Error("a held buffer was overwritten")
			}
		}
		for step := range byte(40) {
			payload := bytes.Repeat([]byte{step}, rapid.IntRange(1, 5*unitSize).Draw(rt, "size"))
			switch action := rapid.IntRange(0, 3).Draw(rt, "action"); {
			case action == 0:
				hold(pass(t, a, b, payload), step)
			case action == 1:
				if own := a.Alloc(len(payload)); own != nil {
					copy(own.Bytes(), payload)
					hold(own, step)
					hold(pass(t, a, b, own.Bytes()[len(payload)/2:]), step)
				}
			case len(held) > 0:
				release(rapid.IntRange(0, len(held)-1).Draw(rt, "which"))
			}
		}
		for len(held) > 0 {
			release(0)
		}
		whole := a.Alloc(size)
		if whole == nil {
			rt.Fatal("the arena did not come back in one piece")
		}
		whole.Release()
	})
}

func TestNothingAllocates(t *testing.T) {
	if race.Enabled {
		t.Skip("sync.Pool drops objects under the race detector")
	}
	a, b := pair(t, Config{})
	payload, buf := make([]byte, 100_000), make([]byte, 200)
	pieces := []transport.Piece{{Bytes: payload[:110]}}
	b.bell.reader.awaits = func() bool { // the peer writes just as b parks
		_, _ = a.Write(pieces)
		return true
	}
	allocs := testing.AllocsPerRun(2000, func() {
		own := a.Alloc(len(payload))
		pass(t, a, b, own.Bytes()).Release()
		own.Release()
		pass(t, a, b, payload).Release()
		must(t, b.WaitRead())
		if n, err := b.Read(nil, buf); n != 110 {
			t.Fatal(n, err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a round", allocs)
	}
}

func TestPayloadThatLooksLikeAHead(t *testing.T) {
	a, b := pair(t, Config{})
	send := func(p []byte) {
		must(t, transporttest.WriteAll(a, p))
		_, err := io.ReadFull(transporttest.Reader(b), p)
		must(t, err)
	}
	for range ringSize / (maxRecord + headSize) {
		send(make([]byte, maxRecord))
	}
	// The first lap might as well have left this in the second cell.
	a.own.control.word(cellSize).Store(tagged(ringSize/cellSize+1, 5))
	send([]byte{1})
	if n, err := b.Read(nil, make([]byte, 8)); n != 0 || err != nil {
		t.Errorf("read %d bytes that were never written (%v)", n, err)
	}
}
