package xio_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/goxio/goxio/xio"
)

// An upload of any size, which is answered once the server has read all of it.
func ExampleStream() {
	ctx := context.Background()
	endpoint, err := xio.New(xio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer endpoint.Close()
	listener, err := endpoint.Listen(ctx, xio.Handler{Stream: func(s *xio.Stream) {
		defer s.Close()
		sum := sha256.New()
		n, err := io.Copy(sum, s)
		if err != nil { // a stream that was cut off never ends in io.EOF
			s.Abort(err)
			return
		}
		fmt.Fprintf(s, "%s: %d bytes, %.4x", s.Header(), n, sum.Sum(nil))
	}}, "tcp://127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	session, err := endpoint.Dial(ctx, listener.Addrs()...)
	if err != nil {
		log.Fatal(err)
	}

	stream, err := session.OpenStream(ctx, []byte("backup.tar"))
	if err != nil {
		log.Fatal(err)
	}
	defer stream.Close()
	if _, err := stream.ReadFrom(strings.NewReader(strings.Repeat("x", 10<<20))); err != nil {
		log.Fatal(err)
	}
	if err := stream.CloseWrite(); err != nil {
		log.Fatal(err)
	}
	answer, err := io.ReadAll(stream)
	fmt.Println(string(answer), err)
	// Output: backup.tar: 10485760 bytes, 462a12a8 <nil>
}
