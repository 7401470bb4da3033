package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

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
	protocolVersion = 2
	retryPause      = 50 * time.Millisecond
)

// A request is the front of every call. The object, if any, is the message's data.
type request struct {
	name     string
	revision uint64 // given by the primary, so that a late repeat cannot undo a newer put
	store    string // its id, since version 2
}

// message addresses r to this store. A daemon too old to check that must refuse it, unless the store is as old.
func (c *cluster) message(messageType uint16, r request, data ...mempool.Segment) messenger.Message {
	oldestReader := uint8(protocolVersion)
	if c.Format == formatWithoutID {
		oldestReader = 1
	}
	return messenger.Message{Type: messageType, Data: data, Front: denc.Encode(func(e *denc.Encoder) {
		e.Struct(protocolVersion, oldestReader, func() {
			e.Text(r.name)
			e.U64(r.revision)
			e.Text(c.ID)
		})
	})}
}

// decode returns only requests that are meant for this store.
func (c *cluster) decode(front []byte) (r request, err error) {
	if len(front) == 0 { // a heartbeat of version 1
		return r, c.admit(r)
	}
	d := denc.NewDecoder(front)
	d.Struct(protocolVersion, func(version uint8) {
		if r.name, r.revision = d.Text(), d.U64(); version >= 2 {
			r.store = d.Text()
		}
	})
	return r, cmp.Or(d.Err(), c.admit(r))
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
	if err != nil || result.Type == typeResult && len(result.Front) == 0 {
		return result, err
	}
	defer result.Release()
	if result.Type != typeResult {
		return nil, fmt.Errorf("%v: what answers at %v is no objstore", peer.Name, peer.Addrs)
	}
	return nil, fmt.Errorf("%v: %s", peer.Name, strings.Map(printable, string(result.Front)))
}

// printable keeps a peer's words from acting on the user's terminal.
func printable(r rune) rune {
	if !unicode.IsPrint(r) {
		return ' '
	}
	return r
}

// released is for calls whose results hold nothing.
func released(result *messenger.Received, err error) error {
	if err == nil {
		result.Release()
	}
	return err
}
