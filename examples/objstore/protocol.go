package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
)

// Message types. Each is a call, answered by typeResult.
const (
	typePut = iota + 0x7000
	typeGet
	typeReplicate
	typeHeartbeat
	typeResult
)

const (
	protocolVersion = 1
	retryPause      = 50 * time.Millisecond
)

// A request is the front of a put, a get or a replicate. The object is the message's data.
type request struct {
	name     string
	revision uint64 // given by the primary, so that a late repeat cannot undo a newer put
}

func (r request) message(messageType uint16, data ...mempool.Segment) messenger.Message {
	return messenger.Message{Type: messageType, Data: data, Front: denc.Encode(func(e *denc.Encoder) {
		e.Struct(protocolVersion, 1, func() {
			e.Text(r.name)
			e.U64(r.revision)
		})
	})}
}

func decodeRequest(front []byte) (r request, err error) {
	d := denc.NewDecoder(front)
	d.Struct(protocolVersion, func(uint8) { r.name, r.revision = d.Text(), d.U64() })
	return r, d.Err()
}

// answer replies with the text of err, which is empty for success.
func answer(in *messenger.Received, err error, data ...mempool.Segment) {
	result := messenger.Message{Type: typeResult, Data: data}
	if err != nil {
		result.Front = []byte(err.Error())
	}
	_ = in.Reply(result) // if the caller is gone, it will ask again
}

// A caller repeats calls until they are answered. Every request here is safe to repeat.
type caller struct {
	*messenger.Messenger
	unknown atomic.Int64 // attempts whose outcome was never learned
}

// call returns a successful result, which the caller releases.
func (c *caller) call(ctx context.Context, peer messenger.Peer, msg messenger.Message) (*messenger.Received, error) {
	for {
		result, err := c.try(ctx, peer, msg)
		if errors.Is(err, messenger.ErrOutcomeUnknown) {
			c.unknown.Add(1)
		} else if !errors.Is(err, messenger.ErrNotSent) {
			return result, err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return nil, fmt.Errorf("%v: %w", peer.Name, err)
		}
	}
}

func (c *caller) try(ctx context.Context, peer messenger.Peer, msg messenger.Message) (*messenger.Received, error) {
	conn, err := c.Conn(peer)
	if err != nil {
		return nil, err
	}
	result, err := conn.Call(ctx, msg)
	if err == nil && len(result.Front) > 0 {
		defer result.Release()
		return nil, fmt.Errorf("%v: %s", peer.Name, result.Front)
	}
	return result, err
}

// released is for calls whose results hold nothing.
func released(result *messenger.Received, err error) error {
	if err == nil {
		result.Release()
	}
	return err
}
