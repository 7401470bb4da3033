package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

func connect(ctx context.Context, network *xiotest.Network) (session *xio.Session, stop func()) {
	server := must(xio.New(xio.Config{Name: "store", Network: network.Host("store")}))
	client := must(xio.New(xio.Config{Name: "client", Network: network.Host("client")}))
	must(server.Listen(ctx, new(store).handler(), "tcp://:7000"))
	return must(client.Dial(ctx, "tcp://store:7000")), func() { client.Close(); server.Close() }
}

func cut(ctx context.Context) {
	network := xiotest.NewNetwork(1)
	session, stop := connect(ctx, network)
	defer stop()

	network.Link("client", "store").SetFaults(xiotest.Faults{CutAfter: 1 << 20})
	backup := bytes.Repeat([]byte("0123456789"), 400_000)
	fmt.Printf("%s\n", must(upload(ctx, session, "backup", bytes.NewReader(backup))))
	fmt.Println("resumed:", session.Snapshot().Reconnects >= 3)
	fmt.Println("intact:", bytes.Equal(backup, must(ask(ctx, session, "get backup", nil))))
}
