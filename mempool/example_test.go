package mempool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goxio/goxio/mempool"
)

func Example() {
	pool, err := mempool.New(mempool.Config{Limit: 1 << 20})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	buffer, err := pool.Get(context.Background(), 1<<20)
	if err != nil {
		log.Fatal(err)
	}
	copy(buffer.Bytes(), "an object")

	// At its limit the pool makes Get wait, and TryGet fail.
	_, err = pool.TryGet(4096)
	fmt.Println(err)

	buffer.Release()
	fmt.Println(pool.Stats().InUse, "bytes in use")
	// Output:
	// mempool: pool is exhausted
	// 0 bytes in use
}

// Wrap tells you when the last holder of your own memory has let go of it.
func ExampleWrap() {
	buffer := mempool.Wrap([]byte("a cached block"), func() { fmt.Println("free to reuse") })
	buffer.Retain() // as a session does while it sends
	buffer.Release()
	fmt.Printf("still holding %s\n", buffer.Bytes())
	buffer.Release()
	// Output:
	// still holding a cached block
	// free to reuse
}
