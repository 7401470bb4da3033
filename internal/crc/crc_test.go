package crc

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestAgreesWithTheStandardLibrary(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	data := make([]byte, 1<<20+64)
	_, _ = random.Read(data)
	sizes := []int{4096, 65537, 1 << 20}
	for n := range 1400 {
		sizes = append(sizes, n)
	}
	for _, n := range sizes {
		for _, offset := range []int{0, 1, 7, 63} {
			p, seed := data[offset:][:n], uint32(random.Uint64())
			if got, want := Update(seed, p), crc32.Update(seed, castagnoli, p); got != want {
				t.Fatalf("%d bytes at offset %d: got %#x, want %#x", n, offset, got, want)
			}
		}
	}
}

func BenchmarkUpdate(b *testing.B) {
	standard := func(sum uint32, p []byte) uint32 { return crc32.Update(sum, castagnoli, p) }
	for _, n := range []int{40, 256, 4096, 256 << 10} {
		for i, update := range []func(uint32, []byte) uint32{Update, standard} {
			b.Run(fmt.Sprint(n, "/", []string{"ours", "standard"}[i]), func(b *testing.B) {
				p := make([]byte, n)
				b.SetBytes(int64(n))
				for b.Loop() {
					update(0, p)
				}
			})
		}
	}
}
