package xio_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// Open does not wait for the peer, so a client can start before its server.
func ExampleEndpoint_Open() {
	ctx, network := context.Background(), xiotest.NewNetwork(1)
	client, err := xio.New(xio.Config{Network: network.Host("client")})
	check(err)
	defer client.Close()
	session, err := client.Open(xio.DialConfig{}, "tcp://server:7000")
	check(err)
	check(session.Send(ctx, xio.Message{Header: []byte("early")}))

	server, err := xio.New(xio.Config{Network: network.Host("server")})
	check(err)
	defer server.Close()
	_, err = server.Listen(ctx, xio.Handler{Message: func(r *xio.Request) { fmt.Printf("got %s\n", r.Header) }}, "tcp://:7000")
	check(err)
	check(session.Flush(ctx))
	// Output: got early
}

// Shutdown lets a call that is being handled finish.
func ExampleEndpoint_Shutdown() {
	ctx, started := context.Background(), make(chan struct{})
	server, uri := serveOn(xio.Handler{Message: func(r *xio.Request) {
		close(started)
		<-r.Session().Draining()
		_ = r.Reply(xio.Message{Header: []byte("finished")})
	}}, "tcp://127.0.0.1:0")
	stopped := make(chan error)
	go func() {
		<-started
		stopped <- server.Shutdown(ctx)
	}()

	client, err := xio.New(xio.Config{})
	check(err)
	defer client.Close()
	session, err := client.Dial(ctx, uri)
	check(err)
	reply, err := session.Call(ctx, xio.Message{})
	check(err)
	defer reply.Release()
	fmt.Printf("%s %v\n", reply.Header, <-stopped)
	// Output: finished <nil>
}

// A server exposes memory to its client, which reads a part of it with no further call.
func ExampleSession_Expose() {
	ctx, table := context.Background(), mempool.Wrap([]byte("zero one two"), nil)
	defer table.Release()
	endpoint, uri := serveOn(xio.Handler{Message: func(r *xio.Request) {
		exposure, err := r.Session().Expose(table.Segment(), xio.RemoteRead) // until the session ends
		check(err)
		handle, _ := exposure.Handle().MarshalBinary()
		_ = r.Reply(xio.Message{Header: handle})
	}}, "tcp://127.0.0.1:0")
	defer endpoint.Close()

	session, err := endpoint.Dial(ctx, uri)
	check(err)
	reply, err := session.Call(ctx, xio.Message{})
	check(err)
	defer reply.Release()
	var handle xio.Handle
	check(handle.UnmarshalBinary(reply.Header))

	into, err := session.Buffer(ctx, 3)
	check(err)
	defer into.Release()
	transfer := xio.Transfer{Handle: handle, Offset: 5, Local: into.Segment()}
	check(session.Read(ctx, transfer))
	fmt.Printf("%s\n", into.Bytes())
	fmt.Println("read only:", errors.Is(session.Write(ctx, transfer), xio.ErrAccessDenied))
	// Output:
	// one
	// read only: true
}
