package mempool

import (
	"context"
	"errors"
	"sync"
	"testing"
)

// A device counts registrations. Its keys are the slabs' sizes.
type device struct {
	*Registrar[int]
	made, live int
	failure    error
}

func newDevice() *device {
	d := new(device)
	d.Registrar = NewRegistrar(func(memory []byte) (int, error) {
		if d.failure != nil {
			return 0, d.failure
		}
		d.made++
		d.live++
		return len(memory), nil
	}, func(int) { d.live-- })
	return d
}

func TestEachSlabIsRegisteredOncePerDevice(t *testing.T) {
	p, first, second := newPool(t, 1<<20), newDevice(), newDevice()
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			b := must(p.TryGet(64))
			defer b.Release()
			must(first.Key(b))
			must(second.Key(b))
		})
	}
	wg.Wait()
	second.Close()
	whole := must(p.TryGet(1 << 20)) // needs the first slab's memory
	defer whole.Release()
	if first.made != 1 || second.made != 1 || first.live != 0 || second.live != 0 {
		t.Errorf("devices: %+v, %+v", first, second)
	}
	_, err := second.Key(whole)
	wantError(t, err, ErrClosed)

	first.failure = errors.New("no locked memory")
	_, err = first.Key(whole)
	wantError(t, err, first.failure)
	if first.failure = nil; must(first.Key(whole)) != 1<<20 {
		t.Error("got another slab's key")
	}
}

func TestWrapFreesAtTheLastRelease(t *testing.T) {
	frees := 0
	b := Wrap(make([]byte, 1), func() { frees++ })
	_, err := newDevice().Key(b)
	wantError(t, err, ErrNotRegistrable)
	b.Retain()
	for want := range 2 {
		if b.Release(); frees != want {
			t.Errorf("freed %d times, want %d", frees, want)
		}
	}
}

func TestRegionClosesAfterItsLastBuffer(t *testing.T) {
	memory := must(mapOrdinary(pageSize))
	defer unmap(memory)
	r, d, freed := must(NewRegion(memory)), newDevice(), false
	for _, bad := range [][2]int{{-1, 1}, {0, -1}, {pageSize, 1}, {pageSize + 1, 0}} {
		if _, err := r.Buffer(bad[0], bad[1], nil); err == nil {
			t.Errorf("got %d bytes at offset %d", bad[1], bad[0])
		}
	}
	b := must(r.Buffer(10, 20, func() { freed = true }))
	if must(d.Key(b)) != pageSize || &b.Bytes()[0] != &memory[10] {
		t.Error("the buffer is not part of the region")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, r.Close(cancelled), context.Canceled)
	_, err := r.Buffer(0, 1, nil)
	if wantError(t, err, ErrClosed); d.live != 1 {
		t.Error("deregistered under a held buffer")
	}
	go b.Release()
	if wantError(t, r.Close(t.Context()), nil); !freed || d.live != 0 {
		t.Errorf("freed: %v, registrations: %d", freed, d.live)
	}
}
