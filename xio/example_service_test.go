package xio_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goxio/goxio/xio"
)

// serveOn starts a server with an endpoint of its own.
func serveOn(h xio.Handler, uri string) (*xio.Endpoint, string) {
	endpoint, err := xio.New(xio.Config{})
	check(err)
	listener, err := endpoint.Listen(context.Background(), h, uri)
	check(err)
	return endpoint, listener.Addrs()[0]
}

func ExampleRemoteError() {
	errNoKey := &xio.RemoteError{Code: 2, Text: "no such key"}
	endpoint, uri := serveOn(xio.Handler{Message: func(r *xio.Request) {
		_ = r.Fail(&xio.RemoteError{Code: errNoKey.Code, Text: errNoKey.Text, Data: string(r.Header)})
	}}, "tcp://127.0.0.1:0")
	defer endpoint.Close()

	session, err := endpoint.Dial(context.Background(), uri)
	check(err)
	_, err = session.Call(context.Background(), xio.Message{Header: []byte("apple")})
	remote, _ := errors.AsType[*xio.RemoteError](err)
	fmt.Println(errors.Is(err, errNoKey), remote.Data)
	// Output: true apple
}

func ExampleSession_CallWith() {
	endpoint, uri := serveOn(xio.Handler{Serial: true, Message: func(r *xio.Request) {
		count, _ := r.Session().Value().(int) // Serial makes this safe
		r.Session().SetValue(count + 1)
		_ = r.Reply(xio.Message{Header: fmt.Appendf(nil, "call %d, %s", count+1, r.Metadata())})
	}}, "tcp://127.0.0.1:0")
	defer endpoint.Close()

	session, err := endpoint.Dial(context.Background(), uri)
	check(err)
	for _, trace := range []string{"trace=a1", "trace=b2"} {
		reply, err := session.CallWith(context.Background(), xio.Message{}, xio.Op{Metadata: []byte(trace), FailFast: true})
		check(err)
		fmt.Printf("%s\n", reply.Header)
		reply.Release()
	}
	// Output:
	// call 1, trace=a1
	// call 2, trace=b2
}

func ExampleClient() {
	ctx := context.Background()
	pong := xio.Handler{Message: func(r *xio.Request) { _ = r.Reply(xio.Message{Header: []byte("pong")}) }}
	first, firstURI := serveOn(pong, "tcp://127.0.0.1:0")
	second, secondURI := serveOn(pong, "tcp://127.0.0.1:0")
	defer second.Close()

	endpoint, err := xio.New(xio.Config{})
	check(err)
	defer endpoint.Close()
	client, err := endpoint.NewClient(xio.ClientConfig{HedgeAfter: 10 * time.Millisecond}, firstURI, secondURI)
	check(err)
	defer client.Close(ctx)

	check(first.Close())
	reply, err := client.CallWith(ctx, xio.Message{}, xio.Op{Repeatable: true})
	check(err)
	defer reply.Release()
	fmt.Printf("%s\n", reply.Header)
	// Output: pong
}
