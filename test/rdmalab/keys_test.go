package rdmalab

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// A tap is a Provider that passes everything on, and lets a test change some of it.
type tap struct {
	verbs.Provider
	onEvent    func(*verbs.Event)
	onParams   func(*verbs.ConnParams)
	onRegister func(verbs.Region)
	onPost     func(*verbs.SendRequest)
	moreAccess verbs.Access
}

type (
	tapManager struct {
		verbs.Manager
		*tap
	}
	tapID struct {
		verbs.ID
		*tap
	}
	tapDevice struct {
		verbs.Device
		*tap
	}
	tapQP struct {
		verbs.QP
		*tap
	}
)

func (p *tap) wrap(id verbs.ID) verbs.ID {
	if id == nil {
		return nil
	}
	return tapID{id, p}
}

func (p *tap) Open(onEvent func(verbs.Event)) (verbs.Manager, error) {
	m, err := p.Provider.Open(func(e verbs.Event) {
		e.ID, e.Listener = p.wrap(e.ID), p.wrap(e.Listener)
		if p.onEvent != nil {
			p.onEvent(&e)
		}
		onEvent(e)
	})
	return tapManager{m, p}, err
}

func (m tapManager) NewID() (verbs.ID, error) {
	id, err := m.Manager.NewID()
	return m.wrap(id), err
}

func (p *tap) params(params verbs.ConnParams) verbs.ConnParams {
	if p.onParams != nil {
		p.onParams(&params)
	}
	return params
}

func (id tapID) Connect(p verbs.ConnParams) error { return id.ID.Connect(id.params(p)) }
func (id tapID) Accept(p verbs.ConnParams) error  { return id.ID.Accept(id.params(p)) }

func (id tapID) OpenDevice(onEvent func(verbs.DeviceEvent)) (verbs.Device, error) {
	d, err := id.ID.OpenDevice(onEvent)
	if err != nil {
		return nil, err
	}
	return tapDevice{d, id.tap}, nil
}

func (id tapID) CreateQP(d verbs.Device, cfg verbs.QPConfig) (verbs.QP, error) {
	qp, err := id.ID.CreateQP(d.(tapDevice).Device, cfg)
	if err != nil {
		return nil, err
	}
	return tapQP{qp, id.tap}, nil
}

func (d tapDevice) Register(memory []byte, access verbs.Access) (verbs.Region, error) {
	access |= d.moreAccess
	region, err := d.Device.Register(memory, access)
	if err == nil && d.onRegister != nil {
		d.onRegister(region)
	}
	return region, err
}

func (q tapQP) PostSend(requests []verbs.SendRequest) (int, error) {
	for i := range requests {
		if q.onPost != nil {
			q.onPost(&requests[i])
		}
	}
	return q.QP.PostSend(requests)
}

// widest gives the peer all the rights to b that the device can.
func (e end) widest(b *mempool.Buffer) transport.Target {
	target, ok := e.Expose(b, b.Bytes(), true, true)
	if !ok {
		target, _ = e.Grant(b, b.Bytes())
	}
	return target
}

// An intruder tries every key it could come by on a second peer's buffer, which lies in
// the same slab as its own. Each try costs it its connection, and the second peer nothing.
func keysReachNoOtherPeersMemory(t *testing.T, lab *Lab) {
	const size = 4096
	pool := newPool(t)
	var slabKey uint32
	watched := &tap{Provider: lab.Provider, onRegister: func(r verbs.Region) { slabKey = r.RemoteKey() }}
	ln := listen(t, lab.transport(t, rdma.Config{Provider: watched}), lab.Addr(1))
	target := lab.Across(1, ln.Addr().Port)
	second, toSecond := pair{lab.transport(t, rdma.Config{}), ln, target}.connect(t)
	needWindows(t, lab, pool, second, toSecond)

	theirs, mine, local := must(pool.TryGet(size)), must(pool.TryGet(size)), must(pool.TryGet(size))
	defer theirs.Release()
	defer mine.Release()
	defer local.Release()
	secret := noise(size)
	theirGrant := toSecond.widest(theirs)
	theirSlab := slabKey
	check(t, exchange(toSecond, second, 1))

	keys := map[string]func(server end) uint32{
		"its own key": func(server end) uint32 {
			own := server.widest(mine)
			return own.Key
		},
		"a revoked key for that buffer": func(server end) uint32 {
			old := server.widest(theirs)
			server.revoke(old)
			return old.Key
		},
		"a revoked key whose window is bound again": func(server end) uint32 {
			old := server.widest(theirs)
			server.revoke(old)
			server.widest(mine)
			return old.Key
		},
		"the second peer's key": func(end) uint32 { return theirGrant.Key },
		"the slab's key":        func(end) uint32 { return theirSlab },
	}
	for name, key := range keys {
		for verb, write := range map[string]bool{"write": true, "read": false} {
			t.Run(fmt.Sprintf("%s with %s", verb, name), func(t *testing.T) {
				turned := &tap{Provider: lab.Provider, moreAccess: verbs.RemoteWrite} // so that it can READ on iWARP
				intruder, server := pair{lab.transport(t, rdma.Config{Provider: turned}), ln, target}.connect(t)
				forged := transport.Target{Addr: theirGrant.Addr, Key: key(server)}
				check(t, exchange(server, intruder, 1))
				clear(local.Bytes())
				copy(theirs.Bytes(), secret)
				err := intruder.access(write, transport.Piece{Bytes: local.Bytes(), Buffer: local, Target: forged})
				if !bytes.Equal(theirs.Bytes(), secret) || !bytes.Equal(local.Bytes(), make([]byte, size)) {
					t.Error("the second peer's data was reached")
				}
				wantError(t, err, "remote access error")
			})
		}
	}
	// The grant itself is good, so the tries failed for their keys.
	check(t, second.send(transport.Piece{Bytes: local.Bytes(), Buffer: local, Placed: true, Target: theirGrant}))
	check(t, exchange(second, toSecond, 1))
	if !bytes.Equal(theirs.Bytes(), local.Bytes()) {
		t.Error("the second peer could not write its own grant")
	}
}
