package monclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
)

// A MapKind is something to subscribe to.
type MapKind string

// The monitors keep the history of OSD maps. Of the others they send only the newest.
const (
	OSDMaps MapKind = "osdmap"
	MonMaps MapKind = "monmap"
	FSMaps  MapKind = "fsmap"
	MgrMaps MapKind = "mgrmap"
)

var mapKinds = map[uint16]MapKind{typeOSDMap: OSDMaps, typeMonMap: MonMaps, typeFSMap: FSMaps, typeMgrMap: MgrMaps}

// An Update is one epoch of a map.
type Update struct {
	Epoch uint32
	// Incremental says that Data holds the changes since the epoch before, not a whole map.
	Incremental bool
	// Data is in Ceph's encoding, for the features in Config.
	Data []byte
}

// An arrival is a message with maps, or with lines of the log.
type arrival struct {
	from  *session
	front []byte
}

// Subscribe yields a map's epochs in order, each once, starting with from or, if
// that is 0, with the newest. After a failover it goes on from the last epoch
// yielded. No OSD map is skipped unless the monitors have trimmed it; a whole map
// then follows. Maps are fetched only as fast as the loop takes them.
//
// The sequence ends with an error, as when ctx ends. A client has one subscription
// of each kind at a time.
func (c *Client) Subscribe(ctx context.Context, kind MapKind, from uint32) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		err := errors.New("unknown kind of map")
		if slices.Contains(slices.Collect(maps.Values(mapKinds)), kind) {
			// Room for the answer asked for, and for those to earlier sessions and subscriptions.
			err = c.withFeed(kind, 16, func(arrivals chan arrival) error {
				return c.pull(ctx, kind, from, arrivals, func(u Update) bool { return yield(u, nil) })
			})
		}
		if err != nil {
			yield(Update{}, fmt.Errorf("subscription to %s: %w", kind, err))
		}
	}
}

// withFeed passes the messages of one kind to read, for as long as that runs.
func (c *Client) withFeed(kind MapKind, room int, read func(chan arrival) error) error {
	arrivals := make(chan arrival, room)
	c.mu.Lock()
	taken := c.feeds[kind] != nil
	if !taken {
		c.feeds[kind] = arrivals
	}
	c.mu.Unlock()
	if taken {
		return errors.New("the client has one already")
	}
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.feeds, kind)
	}()
	return read(arrivals)
}

func (c *Client) feed(s *session, in *messenger.Received) {
	kind := mapKinds[in.Type]
	if in.Type == typeLog {
		kind = clusterLog
	}
	c.mu.Lock()
	arrivals := c.feeds[kind]
	c.mu.Unlock()
	if arrivals == nil || s.conn.Err() != nil {
		return
	}
	// Monitor maps come unasked. For the rest, a new session asks again for what is dropped.
	if !offer(arrivals, arrival{s, bytes.Clone(in.Front)}) && kind != MonMaps {
		s.conn.MarkDown()
	}
}

// pull asks for one message at a time. It returns nil once yield has had enough.
func (c *Client) pull(ctx context.Context, kind MapKind, next uint32, arrivals chan arrival, yield func(Update) bool) error {
	var asked *session
	for {
		s, err := c.session(ctx)
		if err != nil {
			return err
		}
		if s != asked && c.ask(ctx, s, kind, next, asked == nil) == nil {
			asked = s
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.conn.Done():
		case a := <-arrivals:
			updates, oldest, err := decodeUpdates(kind, a.front)
			if err != nil {
				return err
			}
			before := next
			for _, u := range updates {
				if u.Epoch == next || u.Epoch > next && !u.Incremental && next < oldest {
					if next = u.Epoch + 1; !yield(u) {
						return nil
					}
				}
			}
			if next != before {
				_ = c.ask(ctx, s, kind, next, false) // It fails only with the session or ctx.
			}
		}
	}
}

func (c *Client) ask(ctx context.Context, s *session, kind MapKind, next uint32, first bool) error {
	switch {
	case kind == MonMaps:
		// This request replaces the client's own, so it must not skip any.
		next = min(next, c.MonMap().Epoch+1)
	case kind == OSDMaps && s.osdMapsAsked.Swap(true) && first && next != 0:
		// A monitor never repeats the last OSD map that it sent to a session.
		// Asking for epoch 0 makes it forget which that was.
		if err := s.subscribe(ctx, wish{kind, 0, true}); err != nil {
			return err
		}
	}
	return s.subscribe(ctx, wish{kind, uint64(next), kind != MonMaps})
}

// A wish is one entry of a subscription.
type wish struct {
	what MapKind
	from uint64
	once bool
}

func (s *session) subscribe(ctx context.Context, wishes ...wish) error {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".") // The monitors' options for one host go by its short name.
	return s.conn.Send(ctx, messenger.Message{Type: typeSubscribe, Version: 3, CompatVersion: 1, Front: denc.Encode(func(e *denc.Encoder) {
		denc.EncodeList(e, wishes, func(e *denc.Encoder, w wish) {
			e.Text(string(w.what))
			e.U64(w.from)
			e.Bool(w.once)
		})
		e.Text(host)
	})})
}

// decodeUpdates returns a message's maps by epoch, a change ahead of a whole map,
// and the oldest epoch that the monitor can still send.
func decodeUpdates(kind MapKind, front []byte) (updates []Update, oldest uint32, err error) {
	d, u := denc.NewDecoder(front), Update{Data: front}
	switch kind {
	case OSDMaps:
		return decodeOSDMaps(d)
	case MonMaps:
		u.Data = d.Bytes()
		m, err := decodeMonMap(u.Data)
		u.Epoch = m.Epoch
		d.Fail(err)
	case FSMaps:
		u.Epoch = d.U32()
		u.Data = d.Raw(d.Remaining())
	case MgrMaps:
		d.Struct(anyVersion, func(uint8) { u.Epoch = d.U32() })
	}
	return []Update{u}, u.Epoch, d.Err()
}

// anyVersion is for structs of which only the leading fields are read.
const anyVersion = 255

func decodeOSDMaps(d *denc.Decoder) (updates []Update, oldest uint32, err error) {
	d.UUID()
	for _, incremental := range []bool{true, false} {
		updates = append(updates, denc.DecodeList(d, func(d *denc.Decoder) Update {
			return Update{Epoch: d.U32(), Incremental: incremental, Data: d.Bytes()}
		})...)
	}
	slices.SortStableFunc(updates, func(a, b Update) int { return int(int64(a.Epoch) - int64(b.Epoch)) })
	oldest = d.U32()
	return updates, oldest, d.Err()
}
