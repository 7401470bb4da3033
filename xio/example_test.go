package xio_test

import (
	"bytes"
	"context"
	"errors"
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

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// serve starts an endpoint for an example, and returns the address to dial.
func serve(cfg xio.ListenConfig) (*xio.Endpoint, string) {
	endpoint, err := xio.New(xio.Config{})
	check(err)
	listener, err := endpoint.ListenWith(context.Background(), cfg, "tcp://127.0.0.1:0")
	check(err)
	return endpoint, listener.Addrs()[0]
}

// Send only queues. Flush says that the peer has handled everything.
func ExampleSession_Send() {
	ctx := context.Background()
	endpoint, uri := serve(xio.ListenConfig{Handler: xio.Handler{Message: func(r *xio.Request) {
		fmt.Printf("applied %s\n", r.Header)
	}}})
	defer endpoint.Close()

	session, err := endpoint.Dial(ctx, uri)
	check(err)
	for _, entry := range []string{"create", "write", "rename"} {
		check(session.Send(ctx, xio.Message{Header: []byte(entry)}))
	}
	check(session.Flush(ctx))
	fmt.Println("flushed")
	// Output:
	// applied create
	// applied write
	// applied rename
	// flushed
}

// Start keeps many calls in flight from one goroutine, and an inline handler answers them
// on the progress loop. This is the fastest style.
func ExampleSession_Start() {
	ctx := context.Background()
	endpoint, uri := serve(xio.ListenConfig{Handler: xio.Handler{Inline: true, Message: func(r *xio.Request) {
		_ = r.Reply(r.Message)
	}}})
	defer endpoint.Close()

	session, err := endpoint.Dial(ctx, uri)
	check(err)
	const calls = 1000
	outcomes := make(chan error, calls) // a callback must not block
	op := xio.Op{OnReply: func(_ *xio.Reply, err error) { outcomes <- err }}
	for range calls {
		check(session.Start(ctx, xio.Message{Header: []byte("ping")}, op))
	}
	for range calls {
		check(<-outcomes)
	}
	fmt.Println(calls, "replies")
	// Output: 1000 replies
}

// A buffer from the session is sent without a copy, even over shared memory.
func ExampleSession_Buffer() {
	ctx := context.Background()
	endpoint, uri := serve(xio.ListenConfig{Handler: xio.Handler{AlignData: true, Message: func(r *xio.Request) {
		fmt.Printf("%s: %d bytes, ready for O_DIRECT\n", r.Header, r.Len())
	}}})
	defer endpoint.Close()

	session, err := endpoint.Dial(ctx, uri)
	check(err)
	block, err := session.Buffer(ctx, 1<<20)
	check(err)
	clear(block.Bytes())
	err = session.Send(ctx, xio.Message{Header: []byte("write"), Data: []xio.Segment{block.Segment()}})
	block.Release() // the session has a reference of its own
	check(err)
	check(session.Close(ctx))
	// Output: write: 1048576 bytes, ready for O_DIRECT
}

// A handler can keep a request, and answer when the work is done.
func ExampleRequest_Retain() {
	ctx := context.Background()
	queue := make(chan *xio.Request, 1)
	go func() {
		r := <-queue
		defer r.Release()
		_ = r.Reply(xio.Message{Header: []byte("committed")})
	}()
	endpoint, uri := serve(xio.ListenConfig{Handler: xio.Handler{Message: func(r *xio.Request) {
		r.Retain()
		queue <- r
	}}})
	defer endpoint.Close()

	session, err := endpoint.Dial(ctx, uri)
	check(err)
	reply, err := session.Call(ctx, xio.Message{Header: []byte("write")})
	check(err)
	defer reply.Release()
	fmt.Printf("%s\n", reply.Header)
	// Output: committed
}

// Accept sees the dialler's private data, and decides.
func ExampleEndpoint_ListenWith() {
	ctx := context.Background()
	endpoint, uri := serve(xio.ListenConfig{Accept: func(_ context.Context, offer *xio.Offer) error {
		if string(offer.Session.Peer().Data) != "pool=rbd" {
			return &xio.RejectError{Code: -2, Reason: "no such pool"}
		}
		offer.Data = []byte("epoch=7")
		return nil
	}})
	defer endpoint.Close()

	session, err := endpoint.DialWith(ctx, xio.DialConfig{Data: []byte("pool=rbd")}, uri)
	check(err)
	fmt.Printf("%s\n", session.Peer().Data)

	_, err = endpoint.DialWith(ctx, xio.DialConfig{Data: []byte("pool=tape")}, uri)
	if reject, ok := errors.AsType[*xio.RejectError](err); ok {
		fmt.Println(reject.Code, reject.Reason)
	}
	// Output:
	// epoch=7
	// -2 no such pool
}

// A watcher that comes late still learns what happened.
func ExampleEndpoint_Watch() {
	ctx := context.Background()
	server, uri := serve(xio.ListenConfig{})
	client, err := xio.New(xio.Config{})
	check(err)
	defer client.Close()
	session, err := client.Dial(ctx, uri)
	check(err)
	check(server.Shutdown(ctx))
	<-session.Done()

	for update := range client.Watch(ctx) {
		for _, event := range update.Events {
			fmt.Printf("%v: %v\n", event.Kind, event.Err)
		}
		break
	}
	// Output: closed: closed by the peer: "the endpoint is shutting down"
}

// An error says whether it is safe to try again, and also matches its cause.
func Example_outcomes() {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	endpoint, uri := serve(xio.ListenConfig{Handler: xio.Handler{Message: func(r *xio.Request) {
		giveUp()
		<-r.Context().Done()
	}}})
	defer endpoint.Close()

	session, err := endpoint.Dial(context.Background(), uri)
	check(err)
	for range 2 {
		switch _, err := session.Call(ctx, xio.Message{Header: []byte("append")}); {
		case errors.Is(err, xio.ErrNotSent):
			fmt.Println("safe to retry:", errors.Is(err, context.Canceled))
		case errors.Is(err, xio.ErrOutcomeUnknown):
			fmt.Println("may have happened:", errors.Is(err, context.Canceled))
		}
	}
	// Output:
	// may have happened: true
	// safe to retry: true
}
