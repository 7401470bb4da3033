package xionet_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xionet"
)

// net/http on an endpoint's transports. Add "shm://PATH" or "rdma://HOST:PORT" to Listen, and
// clients that can reach those move there.
func Example() {
	endpoint, err := xio.New(xio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer endpoint.Close()
	listener, err := xionet.Listen(context.Background(), endpoint, "tcp://127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, "you asked for", r.URL.Path)
		}))
	}()

	client := http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return xionet.Dial(ctx, endpoint, listener.Addr().String())
		},
	}}
	response, err := client.Get("http://store/objects/7")
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	if _, err := io.Copy(os.Stdout, response.Body); err != nil {
		log.Fatal(err)
	}
	// Output: you asked for /objects/7
}
