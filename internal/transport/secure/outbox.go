package secure

import (
	"errors"
	"sync"

	"github.com/goxio/goxio/internal/transport"
)

const (
	// maxBatch is the most plaintext that goes into one write below. It has room for a
	// large message's chunk and the headers around it, whose last bytes would cost a write more.
	maxBatch = 256<<10 + maxPlaintext
	// maxUnsent is passed only if the peer asks for new keys again and again, and reads nothing.
	maxUnsent = 4 * maxBatch
)

var errUnread = errors.New("the peer asks for TLS records and does not read them")

type batch struct {
	plaintext [maxPlaintext]byte // belongs to the writer, between begin and end
	records   []byte
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// An outbox gathers records, so that one write carries many. A record cannot be taken back, so
// a goroutine sends what the handle below has no room for, and nothing is taken meanwhile.
type outbox struct {
	under transport.Handle

	mu      sync.Mutex
	changed sync.Cond
	batch   *batch // nil while there is nothing to send
	sent    int
	piece   [1]transport.Piece

	early     []byte // plaintext that waits for the handshake
	opened    bool
	gathering bool
	draining  bool
	refused   bool // the handle has failed
	abandoned bool // Close waits no longer
}

func (o *outbox) init(under transport.Handle) { o.under, o.changed.L = under, &o.mu }

// open has write encrypt the early bytes, and lets later ones through.
func (o *outbox) open(write func(early []byte)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for done := 0; done < len(o.early); {
		next := o.early[done:]
		done += len(next)
		o.mu.Unlock()
		write(next)
		o.mu.Lock()
	}
	o.early, o.opened = nil, true
	o.changed.Broadcast()
}

// begin starts gathering. If it returns no batch, it has taken so many bytes itself.
func (o *outbox) begin(pieces []transport.Piece) (b *batch, taken int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case !o.opened:
		before := len(o.early)
		for _, piece := range pieces {
			o.early = append(o.early, piece.Bytes[:min(len(piece.Bytes), maxPlaintext-len(o.early))]...)
		}
		return nil, len(o.early) - before
	case o.draining:
		return nil, 0
	}
	o.gathering = true
	return o.current(), 0
}

func (o *outbox) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.gathering = false
	o.flush()
}

func (o *outbox) current() *batch {
	if o.batch == nil {
		o.batch = batches.Get().(*batch)
	}
	return o.batch
}

// add takes a record. Those of the handshake, alerts and new keys come outside a batch.
func (o *outbox) add(record []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	b := o.current()
	if len(b.records) > maxUnsent {
		return errUnread
	}
	if b.records = append(b.records, record...); !o.gathering && !o.draining {
		o.flush()
	}
	return nil
}

func (o *outbox) flush() {
	if !o.send() {
		o.draining = true
		go o.drain()
	}
}

// send reports whether nothing is left. Records that the handle below fails on are dropped: the
// reader meets that failure after the peer's last bytes, which may say why it left.
func (o *outbox) send() bool {
	b := o.batch
	if o.piece[0].Bytes = b.records[o.sent:]; o.sent < len(b.records) {
		n, err := o.under.Write(o.piece[:])
		if o.sent += n; err == nil && o.sent < len(b.records) {
			return false
		}
	}
	b.records = b.records[:0]
	batches.Put(b)
	o.batch, o.sent, o.piece[0].Bytes = nil, 0, nil
	return true
}

func (o *outbox) drain() {
	for done := false; !done; {
		_ = o.under.WaitWrite() // the write meets the same failure
		o.mu.Lock()
		if done = o.send(); done {
			o.draining = false
			o.changed.Broadcast()
		}
		o.mu.Unlock()
	}
}

func (o *outbox) awaitRoom() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.refused && (o.draining || len(o.early) == maxPlaintext) {
		o.changed.Wait()
	}
}

func (o *outbox) awaitSent() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.abandoned && (o.draining || len(o.early) > 0) {
		o.changed.Wait()
	}
}

func (o *outbox) refuse() { o.set(&o.refused) }

func (o *outbox) abandon() { o.set(&o.abandoned) }

func (o *outbox) set(flag *bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	*flag = true
	o.changed.Broadcast()
}
