package xio_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/goxio/goxio/xio"
)

func Example() {
	ctx := context.Background()
	endpoint, err := xio.New(xio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer endpoint.Close()

	shout := xio.Handler{Message: func(r *xio.Request) {
		_ = r.Reply(xio.Message{Data: xio.Plain(bytes.ToUpper(r.Bytes()))})
	}}
	listener, err := endpoint.Listen(ctx, shout, "tcp://127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}

	session, err := endpoint.Dial(ctx, listener.Addrs()...)
	if err != nil {
		log.Fatal(err)
	}
	reply, err := session.Call(ctx, xio.Message{Data: xio.Plain([]byte("hello"))})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", reply.Bytes())
	reply.Release()
	fmt.Println(session.Close(ctx))
	// Output:
	// HELLO
	// <nil>
}
