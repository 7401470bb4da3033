package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/xio"
)

const (
	typeOSDOp, typeBackoff = 42, 61

	opRead, opWriteFull   = 0x1201, 0x2202
	flagsRead, flagsWrite = 0x10, 0x24

	// An OSD silently drops a request for an object that is no longer its own.
	attemptTimeout = 15 * time.Second
)

// An op is one operation on an object.
type op struct {
	code   uint16
	length int
	data   []byte
}

type client struct {
	mon       *monclient.Client
	messenger *messenger.Messenger
	lastTid   uint64
	retries   int
}

// newClient makes its own endpoint if it is given none.
func newClient(mon *monclient.Client, endpoint *xio.Endpoint) (*client, error) {
	// The monitor client keeps the tickets fresh that this messenger shows to OSDs,
	// and has it encrypt as ms_client_mode says.
	m, err := messenger.New(messenger.Config{
		Name: entity.Client(entity.Unnumbered), Auth: mon.Auth(), Endpoint: endpoint,
		Dispatcher: messenger.Dispatcher{Fast: leaveOnBackoff},
	})
	if err != nil {
		return nil, err
	}
	m.SetPolicy(entity.TypeOSD, messenger.LossyClient())
	// Without cephx all clients have one name, and an OSD would take an old tid for a repeat.
	return &client{mon: mon, messenger: m, lastTid: rand.Uint64() >> 1}, nil
}

// do repeats an op until an OSD answers. That is safe: the OSD recognises a
// write by the client's name and the tid, and does not apply it twice.
func (c *client) do(ctx context.Context, pool, object string, o op) ([]byte, error) {
	c.lastTid++
	var fault error // Why the attempt before failed, which says more than that time is up.
	for attempt := 0; ; attempt++ {
		at, err := locate(ctx, c.mon, pool, object)
		if err != nil {
			return nil, withFault(err, fault)
		}
		reply, err := c.call(ctx, at, o, attempt)
		if err == nil {
			defer reply.Release()
			return bytes.Clone(reply.DataBytes()), decodeResult(reply.Front)
		}
		if errors.Is(err, cephx.ErrDenied) || ctx.Err() != nil {
			return nil, withFault(err, fault)
		}
		fault = err
		select {
		case <-time.After(min(time.Duration(attempt)*10*time.Millisecond, time.Second)):
			c.retries++
		case <-ctx.Done():
			return nil, withFault(ctx.Err(), fault)
		}
	}
}

func withFault(err, fault error) error {
	if fault == nil {
		return err
	}
	return fmt.Errorf("%w; before that: %w", err, fault)
}

var errBackoff = errors.New("the OSD holds requests back, as it does while a placement group has too few OSDs")

// leaveOnBackoff ends the connection that brings a backoff, which comes in place of an
// answer. The OSD then forgets it, and the next attempt finds out whether it still holds.
// A full client would acknowledge it, and wait to be told.
func leaveOnBackoff(in *messenger.Received) bool {
	if in.Type == typeBackoff {
		in.Conn().SetState(errBackoff)
		in.Conn().MarkDown()
	}
	return true
}

func (c *client) call(ctx context.Context, at location, o op, attempt int) (*messenger.Received, error) {
	if len(at.osd.Addrs) == 0 {
		return nil, errors.New("no OSD with a msgr2 address serves the object")
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	conn, err := c.messenger.Connect(ctx, at.osd)
	if err != nil {
		return nil, err
	}
	reply, err := conn.Call(ctx, messenger.Message{
		Type: typeOSDOp, Version: 8, CompatVersion: 3, Tid: c.lastTid,
		Front: o.encode(at, c.messenger.Name(), c.lastTid, attempt, conn.Features()),
		Data:  []mempool.Segment{{Bytes: o.data}},
	})
	if cause, ok := conn.State().(error); ok && err != nil {
		return nil, cause
	}
	return reply, err
}

// encode returns the front of an osd_op message.
func (o op) encode(at location, from entity.Name, tid uint64, attempt int, features entity.Features) []byte {
	var e denc.Encoder
	e.Struct(1, 1, func() { // The placement group.
		e.U8(1)
		e.I64(at.pool)
		e.U32(at.pg)
		e.I32(-1)
		e.U8(uint8(at.shard))
	})
	e.U32(at.hash)
	e.U32(at.epoch)
	if o.code == opRead {
		e.U32(flagsRead)
	} else {
		e.U32(flagsWrite)
	}
	e.Struct(2, 2, func() { // The request's id.
		from.Encode(&e)
		e.U64(tid)
		e.U32(0)
	})
	e.Zeros(24 + 4) // No trace, and the client's first incarnation.
	e.Time(time.Now())
	e.Struct(6, 3, func() { // The pool, with no key, namespace or hash of its own.
		e.I64(at.pool)
		e.I32(-1)
		e.Text("")
		e.Text("")
		e.I64(-1)
	})
	e.Text(at.object)

	e.U16(1) // One op, at offset 0.
	e.U16(o.code)
	e.Zeros(4 + 8)
	e.U64(uint64(o.length))
	e.Zeros(12)
	e.U32(uint32(len(o.data)))

	e.I64(-2)      // The object itself, not a snapshot,
	e.Zeros(8 + 4) // of which there are none.
	e.I32(int32(attempt))
	e.U64(uint64(features))
	return e.Encoded()
}

// decodeResult reads the front of an osd_op_reply.
func decodeResult(front []byte) error {
	d := denc.NewDecoder(front)
	d.Bytes()      // The object,
	d.Skip(17 + 8) // its placement group, and flags.
	if result := d.I32(); result < 0 {
		return fmt.Errorf("the OSD answers with error %d", result)
	}
	return d.Err()
}
