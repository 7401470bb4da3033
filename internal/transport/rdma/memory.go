package rdma

import (
	"cmp"
	"errors"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

var errNoPayloadSide = errors.New("the payload connection is not up")

// A carrier is what memory needs of its link. The group's lock is held for each call.
type carrier interface {
	pump()
	fail(cause error)
	wantSide(sideKind)
}

// memory is a link's Placer and Accessor. For each job it has a part that uses windows and
// the stream's queue pair, and one that uses a side connection. Registering is slow, so it
// is done before the group is locked.
type memory struct {
	link       carrier
	device     *device
	group      *group
	health     *health
	sides      *sides
	settler    *settler
	maxRequest int // bytes
	domain     peerDomain

	windows   windows
	landings  landings
	exposures exposures

	writes     placements
	departures departures

	accesses, sideAccesses accesses

	readable bool // the peer can READ what we expose
}

// makeMemoryParts needs the fields up to maxRequest.
func (m *memory) makeMemoryParts() {
	d, alarm, settler := m.device, &m.group.alarm, m.settler
	m.windows = windows{create: d.NewWindow, alarm: alarm, settler: settler, granted: map[uint32]*window{}}
	m.landings = landings{alarm: alarm, settler: settler, granted: map[uint32]*landing{}}
	m.exposures = exposures{settler: settler, deregister: m.deregister, byKey: map[uint32]*exposure{}}
	m.writes = placements{alarm: alarm, settler: settler}
	m.departures.placements = m.writes
	m.sideAccesses = accesses{alarm: alarm, settler: settler, maxRequests: sideDepth, maxLength: m.maxRequest}
	m.accesses = m.sideAccesses
	m.accesses.maxRequests, m.accesses.reserved = d.sendDepth/2, reservedSends
}

// returnBuffers follows the destruction of the queue pairs. If that failed, the device may still use
// the memory: revocations are answered, but no buffer is released.
func (m *memory) returnBuffers(cause error, release bool) {
	m.writes.close(release)
	m.departures.close(release)
	m.accesses.close(cause, release)
	m.sideAccesses.close(cause, release)
	m.windows.close(release)
	m.landings.close(release)
	m.exposures.close()
}

// place stages requests for a prefix of piece.
func (m *memory) place(o *outbox, piece *transport.Piece) int {
	if len(piece.Bytes) == 0 {
		return 0
	}
	slab, err := m.device.payloads.Key(piece.Buffer)
	if err != nil {
		m.link.fail(m.device.named(err))
		return 0
	}
	if m.sides.agreed && piece.Target.Addr&viaSide != 0 {
		return m.departures.announce(o, piece, slab.key, m.maxRequest)
	}
	o.seal()
	return m.writes.write(o.queue, piece, slab.key, m.maxRequest)
}

// CanPlace is false while memory of the peer's cannot be reached, so that its owner serves the accesses.
func (m *memory) CanPlace(b *mempool.Buffer) bool {
	if b == nil {
		return false
	}
	if m.sides.lacking.Load() {
		_, kind := m.sides.memoryKinds()
		m.group.mu.Lock()
		defer m.group.unlock()
		m.link.wantSide(kind)
		return false
	}
	_, err := m.device.payloads.Key(b)
	return err == nil
}

func (m *memory) Grant(b *mempool.Buffer, p []byte) (transport.Target, bool) {
	if b == nil || len(p) == 0 {
		return transport.Target{}, false
	}
	if m.fitsWindow(p) {
		return m.grantWindow(b, p, verbs.RemoteWrite)
	}
	slab, err := m.device.payloads.Key(b)
	if err != nil {
		return transport.Target{}, false
	}
	return m.grant(func() (transport.Target, error) {
		if m.sides.up(payloadSide) == nil {
			m.link.wantSide(payloadSide)
			return transport.Target{}, errNoPayloadSide
		}
		return m.landings.grant(b, verbs.Segment{Bytes: p, Key: slab.key})
	})
}

func (m *memory) Expose(b *mempool.Buffer, p []byte, read, write bool) (t transport.Target, ok bool) {
	var rights verbs.Access
	if write {
		rights |= verbs.RemoteWrite
	}
	if read {
		rights |= verbs.RemoteRead
	}
	switch {
	case b == nil || len(p) == 0 || rights == 0 || read && !m.readable:
		return t, false
	case m.fitsWindow(p):
		return m.grantWindow(b, p, rights)
	case !m.sides.agreed || !m.device.payloads.registrable(b):
		return t, false
	}
	_ = m.domain.use(m.device.Device, func(domain verbs.Domain) error { // failing, it leaves ok false
		r, err := m.device.payloads.expose(domain, p, rights)
		if err != nil {
			return err
		}
		if t, ok = m.grant(func() (transport.Target, error) {
			own, _ := m.sides.memoryKinds()
			m.link.wantSide(own)
			return m.exposures.add(b, p, r)
		}); !ok {
			m.device.payloads.deregister(r)
		}
		return nil
	})
	return t, ok
}

func (m *memory) fitsWindow(p []byte) bool {
	return m.device.can.Windows && int64(len(p)) <= maxWindowSize
}

func (m *memory) grantWindow(b *mempool.Buffer, p []byte, rights verbs.Access) (t transport.Target, ok bool) {
	under, err := m.device.payloads.hold(b, p)
	if err != nil {
		return t, false
	}
	if t, ok = m.grant(func() (transport.Target, error) { return m.windows.grant(b, p, under, rights) }); !ok {
		under.grants.Add(-1)
	}
	return t, ok
}

// grant calls how with the group's lock, unless the link has ended.
func (m *memory) grant(how func() (transport.Target, error)) (t transport.Target, ok bool) {
	m.group.mu.Lock()
	defer m.group.unlock()
	err := m.health.cause
	if err == nil {
		t, err = how()
	}
	if err != nil {
		m.device.log.Trace("rdma grant refused", zap.Error(err))
	}
	return t, err == nil
}

func (m *memory) Revoke(t transport.Target, done func()) (pending bool) {
	m.group.mu.Lock()
	defer m.group.unlock()
	switch {
	case t.Addr&viaSide == 0:
		pending = m.windows.revoke(t.Key, done)
	case t.Addr == viaSide:
		pending = m.landings.revoke(t.Key, done)
	default:
		pending = m.exposures.revoke(t.Key, done)
	}
	m.link.pump()
	return pending
}

func (m *memory) deregister(r *registration) bool {
	gone := m.device.payloads.deregister(r)
	if !gone {
		m.group.mu.Lock()
		defer m.group.unlock()
		m.link.fail(m.device.named(errStillExposed))
	}
	return gone
}

func (m *memory) Access(write bool, pieces []transport.Piece, done func(error)) error {
	direct, aside, err := sortAccess(write, pieces, &m.device.payloads, m.sides.agreed)
	m.group.mu.Lock()
	defer m.group.unlock()
	if err = cmp.Or(m.health.cause, err); err != nil {
		return err
	}
	switch {
	case direct != nil && aside != nil:
		both := afterBoth(done)
		m.accesses.add(direct, both)
		m.sideAccesses.add(aside, both)
	case direct != nil:
		m.accesses.add(direct, done)
	case aside != nil:
		m.sideAccesses.add(aside, done)
	default:
		m.settler.add(ending{done: func() { done(nil) }})
	}
	m.link.pump()
	return nil
}
