package main

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/goxio/goxio/xio"
)

func (s *store) receive(stream *xio.Stream) {
	defer stream.Close()
	value, err := io.ReadAll(stream)
	if err != nil {
		return // a stream that was cut short never ends in io.EOF
	}
	s.values.Store(string(stream.Header()), value)
	fmt.Fprintf(stream, "stored %d bytes", len(value))
}

func (s *store) handler() xio.Handler {
	return xio.Handler{Message: s.serve, Stream: s.receive}
}

func upload(ctx context.Context, session *xio.Session, key string, from io.Reader) ([]byte, error) {
	stream, err := session.OpenStream(ctx, []byte(key))
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if _, err := stream.ReadFrom(from); err != nil {
		stream.Abort(err) // or the server would take a part for the whole
		return nil, err
	}
	if err := stream.CloseWrite(); err != nil {
		return nil, err
	}
	return io.ReadAll(stream)
}

func stream(ctx context.Context) {
	server, client := must(xio.New(xio.Config{})), must(xio.New(xio.Config{}))
	defer server.Close()
	defer client.Close()
	listener := must(server.Listen(ctx, new(store).handler(), "tcp://127.0.0.1:0"))
	session := must(client.Dial(ctx, listener.Addrs()...))

	backup := bytes.NewReader(make([]byte, 4<<20))
	fmt.Printf("%s\n", must(upload(ctx, session, "backup", backup)))
}
