package main

import (
	"context"
	"fmt"
	"time"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

func stall(ctx context.Context) {
	session, stop := connect(ctx, xiotest.NewNetwork(1))
	defer stop()
	must(ask(ctx, session, "put page", make([]byte, 16<<10)))

	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	for {
		if _, err := session.Call(ctx, xio.Message{Header: []byte("get page")}); err != nil {
			fmt.Println(err)
			return
		}
	}
}
