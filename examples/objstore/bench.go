package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

type benchCommand struct {
	Client clientFlags `embed:""`
	Size   int         `default:"1048576" help:"Bytes in an object."`
	Count  int         `default:"256" help:"Objects to put, then get."`
	Depth  int         `default:"16" help:"Operations in flight."`
}

func (b *benchCommand) Run(ctx context.Context, out io.Writer) error {
	if b.Size < 0 || b.Count < 1 || b.Depth < 1 {
		return errors.New("--size cannot be negative, and --count and --depth must be at least 1")
	}
	data := make([]byte, b.Size)
	rand.Read(data)
	return b.Client.with(func(c *client) error {
		err := b.measure(out, "put", func(name string) error { return c.put(ctx, name, data) })
		if err != nil {
			return err
		}
		return b.measure(out, "get", func(name string) error { return c.get(ctx, c.cluster.primary(name), name, io.Discard) })
	})
}

func (b *benchCommand) measure(out io.Writer, verb string, operation func(name string) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	errs := make([]error, b.Depth)
	start := time.Now()
	for w := range b.Depth {
		workers.Go(func() {
			for n := next.Add(1); n <= int64(b.Count) && errs[w] == nil; n = next.Add(1) {
				errs[w] = operation(fmt.Sprintf("bench/%d", n))
			}
		})
	}
	workers.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	rate := float64(b.Count) / time.Since(start).Seconds()
	_, err := fmt.Fprintf(out, "%s: %.0f objects/s, %.1f MB/s\n", verb, rate, rate*float64(b.Size)/1e6)
	return err
}
