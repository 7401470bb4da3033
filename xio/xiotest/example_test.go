package xiotest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"syscall"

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
