package monclient

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// clusterLog is the subscription to every level.
const clusterLog MapKind = "log-debug"

// A LogEntry is one line of the cluster log.
type LogEntry struct {
	Time time.Time
	From cephx.Name
	// Channel is "cluster", "audit", or that of a manager's module.
	Channel string
	// Level is as Ceph prints it: DBG, INF, SEC, WRN or ERR.
	Level string
	Text  string
}

// Log yields the cluster log in order, starting with the entries that the monitors
// committed last. After a failover it goes on with no gap or repeat. A loop that falls
// 1024 commits behind makes the client log in again, as after a failover.
//
// The sequence ends with an error, as when ctx ends. A client has one at a time.
func (c *Client) Log(ctx context.Context) iter.Seq2[LogEntry, error] {
	return func(yield func(LogEntry, error) bool) {
		if err := c.withFeed(clusterLog, 1024, func(arrivals chan arrival) error {
			return c.readLog(ctx, arrivals, func(e LogEntry) bool { return yield(e, nil) })
		}); err != nil {
			yield(LogEntry{}, fmt.Errorf("subscription to the cluster log: %w", err))
		}
	}
}

// readLog returns nil once yield has had enough.
func (c *Client) readLog(ctx context.Context, arrivals chan arrival, yield func(LogEntry) bool) error {
	var asked *session
	for next := uint64(0); ; {
		s, err := c.session(ctx)
		if err != nil {
			return err
		}
		if s != asked && s.subscribe(ctx, wish{what: clusterLog, from: next}) == nil {
			asked = s
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.conn.Done():
		case a := <-arrivals:
			entries, version, err := decodeLog(a.front)
			if err != nil {
				return err
			}
			if a.from != asked || version < next { // The present session brings those entries too.
				continue
			}
			next = version + 1
			for _, entry := range entries {
				if !yield(entry) {
					return nil
				}
			}
		}
	}
}

var logLevels = map[uint16]string{0: "DBG", 1: "INF", 2: "SEC", 3: "WRN", 4: "ERR"}

// decodeLog returns a message's entries, and the newest version of the log that it covers.
func decodeLog(front []byte) (entries []LogEntry, version uint64, err error) {
	d := denc.NewDecoder(front)
	version, _, _, _ = d.U64(), d.I16(), d.U64(), d.UUID()
	entries = denc.DecodeList(d, func(d *denc.Decoder) (e LogEntry) {
		d.Struct(anyVersion, func(version uint8) {
			if version < 5 {
				d.Fail(fmt.Errorf("its entries have the old encoding %d, for want of Config.Features", version))
			}
			e.From = cephx.Name{Type: entity.Type(d.U32()), ID: d.Text()}
			_, _ = entity.DecodeName(d), entity.DecodeAddrVec(d)
			e.Time, _, e.Level, e.Text, e.Channel = d.Time(), d.U64(), logLevels[d.U16()], d.Text(), d.Text()
		})
		return e
	})
	return entries, version, d.Err()
}
