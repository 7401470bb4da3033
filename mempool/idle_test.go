package mempool

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestIdleSlabsAreGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, err := New(Config{NoHugePages: true})
		if err != nil {
			t.Fatal(err)
		}
		defer pool.Close()
		get := func(n int) *Buffer {
			b, err := pool.TryGet(n)
			if err != nil {
				t.Fatal(err)
			}
			return b
		}
		var burst []*Buffer
		for range 32 {
			burst = append(burst, get(4<<20))
		}
		for _, b := range burst[1:] {
			b.Release()
		}
		for range 10 {
			get(8 << 20).Release()
			time.Sleep(time.Second)
		}
		if mapped := pool.Stats().Mapped; mapped != 12<<20 {
			t.Errorf("%d bytes are mapped, want the buffer that is held and the one that is in steady use", mapped)
		}
		burst[0].Release()
		if time.Sleep(3 * sweepPeriod); pool.Stats().Mapped > keptIdle {
			t.Errorf("%d bytes stay mapped", pool.Stats().Mapped)
		}
	})
}
