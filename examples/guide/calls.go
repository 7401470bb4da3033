package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/goxio/goxio/xio"
)

var errNoKey = &xio.RemoteError{Code: 2, Text: "no such key"}

type store struct{ values sync.Map }

func (s *store) serve(r *xio.Request) {
	verb, key, _ := strings.Cut(string(r.Header), " ")
	switch verb {
	case "put":
		s.values.Store(key, bytes.Clone(r.Bytes())) // r's memory is reused once we return
		_ = r.Reply(xio.Message{})
	case "get":
		if value, ok := s.values.Load(key); ok {
			_ = r.Reply(xio.Message{Data: xio.Plain(value.([]byte))})
		} else {
			_ = r.Fail(errNoKey)
		}
	default:
		_ = r.Fail(fmt.Errorf("unknown verb %q", verb))
	}
}

func ask(ctx context.Context, session *xio.Session, header string, data []byte) ([]byte, error) {
	reply, err := session.Call(ctx, xio.Message{Header: []byte(header), Data: xio.Plain(data)})
	if err != nil {
		return nil, err
	}
	defer reply.Release()
	return bytes.Clone(reply.Bytes()), nil
}

func calls(ctx context.Context) {
	server := must(xio.New(xio.Config{Name: "store"}))
	defer server.Close()
	listener := must(server.Listen(ctx, xio.Handler{Message: new(store).serve}, "tcp://127.0.0.1:0"))

	client := must(xio.New(xio.Config{Name: "client"}))
	defer client.Close()
	session := must(client.Dial(ctx, listener.Addrs()...))

	must(ask(ctx, session, "put colour", []byte("green")))
	fmt.Printf("colour is %s\n", must(ask(ctx, session, "get colour", nil)))
	if _, err := ask(ctx, session, "get shape", nil); errors.Is(err, errNoKey) {
		fmt.Println("there is no shape")
	}
	check(session.Close(ctx))
}
