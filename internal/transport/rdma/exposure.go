package rdma

import (
	"errors"
	"net"
	"sync"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

var errStillExposed = errors.New("revoked memory could not be deregistered")

// A peerDomain is the protection domain that holds what one peer may reach without windows,
// and nothing else. Its lock is taken before the group's.
type peerDomain struct {
	mu     sync.Mutex
	domain verbs.Domain // made at the first use
	closed bool
}

// use keeps the domain open while body runs.
func (p *peerDomain) use(d verbs.Device, body func(verbs.Domain) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return net.ErrClosed
	}
	if p.domain == nil {
		domain, err := d.NewDomain()
		if err != nil {
			return err
		}
		p.domain = domain
	}
	return body(p.domain)
}

func (p *peerDomain) close(t *Transport) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = true; p.domain != nil {
		t.destroy(p.domain)
	}
}

// exposures are the regions in a peerDomain. Each is revoked by deregistering it, which is
// slow and so is left to the settler.
type exposures struct {
	settler *settler
	// deregister runs without the group's lock. If it fails, it has ended the peer's access
	// in another way, and the memory must be abandoned.
	deregister func(*registration) bool
	byKey      map[uint32]*exposure
}

type exposure struct {
	*registration
	revocation
}

func (es *exposures) add(b *mempool.Buffer, p []byte, r *registration) (transport.Target, error) {
	if len(es.byKey) == maxGrants {
		return transport.Target{}, errTooManyGrants
	}
	b.Retain()
	key := r.region.RemoteKey()
	es.byKey[key] = &exposure{r, revocation{buffer: b}}
	return transport.Target{Addr: viaSide | addressOf(p), Key: key}, nil
}

func (es *exposures) revoke(key uint32, done func()) (pending bool) {
	e := es.byKey[key]
	if e == nil {
		return false
	}
	if e.ask(done) {
		es.end(key, e)
	}
	return true
}

func (es *exposures) end(key uint32, e *exposure) {
	es.settler.add(ending{done: func() {
		gone := es.deregister(e.registration)
		mu := &es.settler.group.mu
		mu.Lock()
		if es.byKey[key] == e { // the device may have given the key out again
			delete(es.byKey, key)
		}
		done := e.done
		mu.Unlock()
		if done(); gone {
			e.buffer.Release()
		}
	}})
}

func (es *exposures) close() {
	for key := range es.byKey {
		es.revoke(key, func() {})
	}
}
