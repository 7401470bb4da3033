// Server echoes calls with the default Config until its input ends. Its argument is its admin socket.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/goxio/goxio/observe/admin"
	"github.com/goxio/goxio/xio"
)

func main() {
	endpoint, err := xio.New(xio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := admin.Listen(os.Args[1], admin.Config{Endpoints: []*xio.Endpoint{endpoint}}); err != nil {
		log.Fatal(err)
	}
	echo := xio.Handler{Message: func(r *xio.Request) { _ = r.Reply(xio.Message{Data: r.Data}) }}
	listener, err := endpoint.Listen(context.Background(), echo, "tcp://127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addrs()[0])
	_, _ = io.Copy(io.Discard, os.Stdin)
}
