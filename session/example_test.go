package session_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goxio/goxio/xio"
)

// A snapshot shows how far a session's messages have come.
func ExampleSnapshot() {
	ctx := context.Background()
	endpoint := must(xio.New(xio.Config{}))
	defer endpoint.Close()
	echo := xio.Handler{Message: func(r *xio.Request) { _ = r.Reply(r.Message) }}
	s := must(endpoint.Dial(ctx, must(endpoint.Listen(ctx, echo, "tcp://127.0.0.1:0")).Addrs()...))
	must(s.Call(ctx, xio.Message{Header: []byte("ping")})).Release()

	snapshot := s.Snapshot()
	fmt.Println(snapshot.State, "on", snapshot.Transport, "with", snapshot.Requests.Acknowledged, "request acknowledged")
	// Output: ONLINE on tcp with 1 request acknowledged
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
