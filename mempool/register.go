package mempool

import (
	"errors"
	"slices"
	"sync"
)

// ErrNotRegistrable says that a buffer came from Wrap, and so lies in no slab.
var ErrNotRegistrable = errors.New("mempool: buffer is neither from a pool nor from a region")

// A Registrar registers slabs with one device: each once, when a buffer of it is first
// used there, and until the slab is unmapped or the Registrar closed. K is the device's
// handle for a registration.
type Registrar[K any] struct {
	register   func(memory []byte) (K, error)
	deregister func(K)

	mu   sync.Mutex // held around both functions
	keys map[*slab]K
}

// A registration is a slab's own copy of a key, which it finds without a lock.
type registration struct {
	owner interface{ forget(*slab) }
	key   any
}

// NewRegistrar returns a Registrar that calls the two functions, one call at a time.
// They must not use the pool.
func NewRegistrar[K any](register func(memory []byte) (K, error), deregister func(K)) *Registrar[K] {
	return &Registrar[K]{register: register, deregister: deregister, keys: map[*slab]K{}}
}

// Key returns the registration that covers b. It is good while b is held.
func (r *Registrar[K]) Key(b *Buffer) (key K, err error) {
	s := b.slab
	if s == nil {
		return key, ErrNotRegistrable
	}
	if known := s.registrations.Load(); known != nil {
		for _, reg := range *known {
			if reg.owner == r {
				return reg.key.(K), nil
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keys == nil {
		return key, ErrClosed
	}
	key, ok := r.keys[s]
	if !ok {
		if key, err = r.register(s.memory); err != nil {
			return key, err
		}
		r.keys[s] = key
		s.edit(func(known []registration) []registration { return append(known, registration{r, key}) })
	}
	return key, nil
}

// Close deregisters every slab. No key may be in use any more.
func (r *Registrar[K]) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range r.keys {
		r.drop(s)
	}
	r.keys = nil
}

func (r *Registrar[K]) forget(s *slab) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drop(s)
}

func (r *Registrar[K]) drop(s *slab) {
	key, ok := r.keys[s]
	if !ok {
		return
	}
	delete(r.keys, s)
	s.edit(func(known []registration) []registration {
		return slices.DeleteFunc(known, func(reg registration) bool { return reg.owner == r })
	})
	r.deregister(key)
}

// edit replaces the slab's registrations with a changed copy.
func (s *slab) edit(change func([]registration) []registration) {
	for {
		old := s.registrations.Load()
		var known []registration
		if old != nil {
			known = slices.Clone(*old)
		}
		if known = change(known); s.registrations.CompareAndSwap(old, &known) {
			return
		}
	}
}

func (s *slab) deregister() {
	if known := s.registrations.Load(); known != nil {
		for _, reg := range *known {
			reg.owner.forget(s)
		}
	}
}
