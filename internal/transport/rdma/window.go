package rdma

import (
	"errors"

	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

const (
	maxGrants     = 4096    // of one kind, on one link
	maxWindowSize = 2 << 30 // mlx5 refuses a longer bind
)

var errTooManyGrants = errors.New("the link has too many grants in force")

// windows grants memory through a link's memory windows. A window works only through the
// QP that bound it, and is never used for another, so its key is worthless to every other
// peer. Binding and invalidating are requests on the send queue, in order with the stream.
type windows struct {
	create  func() (verbs.Window, error)
	alarm   *alarm
	settler *settler

	all          []*window
	vacant       []*window
	granted      map[uint32]*window // by key, until the peer's access has ended
	changes      ring.Ring[change]  // that wait for a place in the send queue
	invalidating ring.Ring[*window] // that have one
	revoking     int
}

// A window is a memory window with its current use.
type window struct {
	verbs.Window
	key    uint32
	under  *registration
	bytes  []byte
	rights verbs.Access
	revocation
}

// A revocation is how a grant will end. done is nil until Revoke.
type revocation ending

// ask reports whether this is the first Revoke.
func (r *revocation) ask(done func()) (first bool) {
	earlier := r.done
	if r.done = done; earlier != nil {
		r.done = func() { earlier(); done() }
	}
	return earlier == nil
}

type change struct {
	window *window
	op     verbs.Op
}

// grant opens p, which lies in b and in under. The next post binds the window.
func (ws *windows) grant(b *mempool.Buffer, p []byte, under *registration, rights verbs.Access) (transport.Target, error) {
	w, err := ws.take()
	if err != nil {
		return transport.Target{}, err
	}
	b.Retain()
	*w = window{Window: w.Window, key: verbs.NextKey(w.key), under: under, bytes: p, rights: rights, revocation: revocation{buffer: b}}
	ws.granted[w.key] = w
	ws.changes.Push(change{w, verbs.OpBind})
	return transport.Target{Addr: addressOf(p), Key: w.key}, nil
}

func (ws *windows) take() (*window, error) {
	if last := len(ws.vacant) - 1; last >= 0 {
		w := ws.vacant[last]
		ws.vacant = ws.vacant[:last]
		return w, nil
	}
	if len(ws.all) == maxGrants {
		return nil, errTooManyGrants
	}
	made, err := ws.create()
	if err != nil {
		return nil, err
	}
	w := &window{Window: made, key: made.Key()}
	ws.all = append(ws.all, w)
	return w, nil
}

func (ws *windows) revoke(key uint32, done func()) (pending bool) {
	w := ws.granted[key]
	if w != nil && w.ask(done) {
		ws.revoking++
		ws.alarm.need()
		ws.changes.Push(change{w, verbs.OpInvalidate})
	}
	return w != nil
}

// awaited reports whether a Revoke waits. A bind alone can wait for the Write that tells the peer.
func (ws *windows) awaited() bool { return ws.revoking > 0 }

// stage reports whether every change has found a place in q.
func (ws *windows) stage(q *sendQueue) (all bool) {
	for ws.changes.Len() > 0 && q.room() > reservedSends {
		c := ws.changes.Pop()
		if w := c.window; c.op == verbs.OpBind {
			q.stage(verbs.SendRequest{Op: c.op, Key: w.key, Window: w.Window, Region: w.under.region, Access: w.rights},
				verbs.Segment{Bytes: w.bytes, Key: w.under.key}, nil)
		} else {
			ws.invalidating.Push(w)
			q.stage(verbs.SendRequest{Op: c.op, Key: w.key}, verbs.Segment{}, ws)
		}
	}
	return ws.changes.Len() == 0
}

func (ws *windows) retire() { ws.end(ws.invalidating.Pop()) }

// end follows the end of the peer's access.
func (ws *windows) end(w *window) {
	if w.done != nil {
		ws.revoking--
		ws.alarm.release()
	}
	w.under.grants.Add(-1)
	delete(ws.granted, w.key)
	ws.settler.add(ending(w.revocation))
	*w = window{Window: w.Window, key: w.key}
	ws.vacant = append(ws.vacant, w)
}

// close ends every grant, once the windows and their QP are destroyed.
func (ws *windows) close(release bool) {
	for _, w := range ws.granted {
		if !release {
			w.buffer = nil
		}
		ws.end(w)
	}
}
