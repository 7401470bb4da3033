package nexus_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goxio/goxio/xio"
)

// Sessions that dial the same address share one nexus.
func ExampleSnapshot() {
	ctx := context.Background()
	server, client := must(xio.New(xio.Config{})), must(xio.New(xio.Config{}))
	defer server.Close()
	defer client.Close()
	address := must(server.Listen(ctx, xio.Handler{}, "tcp://127.0.0.1:0")).Addrs()[0]
	for range 3 {
		must(client.Dial(ctx, address))
	}
	for _, n := range client.Snapshot().Nexuses {
		fmt.Println(n.State, n.Sessions)
	}
	// Output: UP 3
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
