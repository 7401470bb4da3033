package mempool

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOldestHeldFollowsTheBufferThatStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := New(Config{Limit: 1 << 20})
		defer p.Close()
		kept, _ := p.TryGet(64)
		for second := range 5 {
			passing, _ := p.TryGet(64)
			if got := p.Stats().OldestHeld; got != time.Duration(second)*time.Second {
				t.Errorf("after %d s the oldest has %v", second, got)
			}
			passing.Release()
			time.Sleep(time.Second)
		}
		young, _ := p.TryGet(64)
		defer young.Release()
		if kept.Release(); p.Stats().OldestHeld != 0 {
			t.Error("a new buffer took over the age of a released one")
		}
	})
}
