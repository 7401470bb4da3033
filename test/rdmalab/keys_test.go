package rdmalab

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// widest gives the peer all the rights to b that the device can.
func (e end) widest(b *mempool.Buffer) transport.Target {
	target, ok := e.Expose(b, b.Bytes(), true, true)
	if !ok {
		target, _ = e.Expose(b, b.Bytes(), false, true)
	}
	return target
}

// An intruder tries every key it could come by on a second peer's buffer, which lies in
// the same slab as its own. Each try costs it its connection, and the second peer nothing.
func keysReachNoOtherPeersMemory(t *testing.T, lab *Lab) {
	const size = 4096
	pool := newPool(t)
	var slabKey uint32
	watched := &tap{Provider: lab.Provider, onRegister: func(r verbs.Region, _ verbs.Access) { slabKey = r.RemoteKey() }}
	ln := listen(t, lab.transport(t, rdma.Config{Provider: watched}), lab.Addr(1))
	target := lab.Across(1, ln.Addr().Port)
	second, toSecond := pair{lab.transport(t, rdma.Config{}), ln, target}.connect(t)

	theirs, mine, local := must(pool.TryGet(size)), must(pool.TryGet(size)), must(pool.TryGet(size))
	defer theirs.Release()
	defer mine.Release()
	defer local.Release()
	secret := noise(size)
	toSecond.CanPlace(theirs)
	theirSlab := slabKey
	theirGrant := toSecond.widest(theirs)
	check(t, reach(second, toSecond, local))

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
		"a revoked key after another exposure": func(server end) uint32 {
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
			if !write && !lab.reads() {
				continue
			}
			t.Run(fmt.Sprintf("%s with %s", verb, name), func(t *testing.T) {
				// Without windows, it may try its side connection or its stream.
				for _, addr := range slices.Compact([]uint64{theirGrant.Addr, theirGrant.Addr &^ viaSide}) {
					intruder, server := pair{lab.transport(t, rdma.Config{}), ln, target}.connect(t)
					server.widest(mine)
					forged := transport.Target{Addr: addr, Key: key(server)}
					check(t, reach(intruder, server, local))
					clear(local.Bytes())
					copy(theirs.Bytes(), secret)
					stop := closeOnFailure(server)
					err := intruder.access(write, transport.Piece{Bytes: local.Bytes(), Buffer: local, Target: forged})
					if err == nil && lab.Profile.IWARP { // a WRITE completes before it arrives
						err = intruder.failure()
					}
					if stop(); !bytes.Equal(theirs.Bytes(), secret) || !bytes.Equal(local.Bytes(), make([]byte, size)) {
						t.Error("the second peer's data was reached")
					}
					wantError(t, err, lab.accessError())
				}
			})
		}
	}
	// The exposure itself is good, so the tries failed for their keys.
	check(t, second.access(true, transport.Piece{Bytes: local.Bytes(), Buffer: local, Target: theirGrant}))
	if !bytes.Equal(theirs.Bytes(), local.Bytes()) {
		t.Error("the second peer could not write its own exposure")
	}
}

// Without windows the library checks each piece itself, and must be as strict as an adapter.
func piecesReachOnlyTheirGrant(t *testing.T, lab *Lab) {
	const size = 4096
	pool := newPool(t)
	p := lab.withoutWindows().pair(t, rdma.Config{})
	for name, forge := range map[string]func(server end, own, others transport.Target) transport.Target{
		"beyond its end": func(_ end, own, _ transport.Target) transport.Target { own.Addr++; return own },
		"another link's": func(_ end, _, others transport.Target) transport.Target { return others },
		"revoked":        func(server end, own, _ transport.Target) transport.Target { server.revoke(own); return own },
	} {
		t.Run(name, func(t *testing.T) {
			source, sink := must(pool.TryGet(size)), must(pool.TryGet(2*size))
			defer source.Release()
			defer sink.Release()
			copy(source.Bytes(), noise(size))
			clear(sink.Bytes())
			second, toSecond := p.connect(t)
			must(grant(second, toSecond, sink, sink.Bytes()[size:]))
			others := must(grant(second, toSecond, sink, sink.Bytes()[size:]))
			client, server := p.connect(t)
			forged := forge(server, must(grant(client, server, sink, sink.Bytes()[:size])), others)
			check(t, client.send(transport.Piece{Bytes: source.Bytes(), Buffer: source, Placed: true, Target: forged}))
			if wantError(t, server.failure(), "broke the protocol", "announced"); !bytes.Equal(sink.Bytes(), make([]byte, 2*size)) {
				t.Error("the memory was written")
			}
		})
	}
}
