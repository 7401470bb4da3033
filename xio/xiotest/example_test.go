package xiotest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"syscall"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

func Example() {
	ctx := context.Background()
	network := xiotest.NewNetwork(1)
	ln, err := network.Host("osd").Listen(ctx, "tcp", ":7000")
	if err != nil {
		log.Fatal(err)
	}
	defer ln.Close()

	// Every connection breaks once five bytes have reached the server.
	network.Link("client", "osd").SetFaults(xiotest.Faults{CutAfter: 5})
	client, err := network.Host("client").DialContext(ctx, "tcp", "osd:7000")
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	fmt.Fprint(client, "hello, world")

	server, err := ln.Accept()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	got, err := io.ReadAll(server)
	fmt.Printf("%q, reset: %v\n", got, errors.Is(err, syscall.ECONNRESET))
	// Output: "hello", reset: true
}

// A session outlives a cut, and its call is handled once.
func ExampleNetwork_Cut() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, network := context.Background(), xiotest.NewNetwork(1)
	server, err := xio.New(xio.Config{Network: network.Host("osd")})
	must(err)
	defer server.Close()
	_, err = server.Listen(ctx, xio.Handler{Message: func(r *xio.Request) {
		fmt.Println("handled")
		network.Cut("client", "osd")
		_ = r.Reply(xio.Message{})
	}}, "tcp://:7000")
	must(err)

	client, err := xio.New(xio.Config{Network: network.Host("client")})
	must(err)
	defer client.Close()
	session, err := client.Dial(ctx, "tcp://osd:7000")
	must(err)
	reply, err := session.Call(ctx, xio.Message{})
	must(err)
	reply.Release()
	fmt.Println("reconnects:", session.Snapshot().Reconnects)
	// Output:
	// handled
	// reconnects: 1
}
