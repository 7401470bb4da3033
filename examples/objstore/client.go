package main

import (
	"context"
	"io"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
)

type client struct {
	caller
	cluster *cluster
	timeout time.Duration
}

func newClient(cluster *cluster, timeout time.Duration) (*client, error) {
	m, err := messenger.New(messenger.Config{Name: entity.Client(entity.Unnumbered)})
	if err != nil {
		return nil, err
	}
	m.SetPolicy(entity.TypeOSD, messenger.LossyClient())
	return &client{caller: caller{Messenger: m}, cluster: cluster, timeout: timeout}, nil
}

func (c *client) close() error { return c.Close() }

func (c *client) ask(ctx context.Context, id int, msg messenger.Message) (*messenger.Received, error) {
	if err := c.cluster.check(id); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.call(ctx, osd(id, c.cluster.Members[id].Public), msg)
}

// put returns once every daemon has synced the object.
func (c *client) put(ctx context.Context, name string, data []byte) error {
	msg := c.cluster.message(typePut, request{name: name}, mempool.Segment{Bytes: data})
	return released(c.ask(ctx, c.cluster.primary(name), msg))
}

func (c *client) get(ctx context.Context, from int, name string, w io.Writer) error {
	result, err := c.ask(ctx, from, c.cluster.message(typeGet, request{name: name}))
	if err != nil {
		return err
	}
	defer result.Release()
	_, err = w.Write(result.DataBytes())
	return err
}
