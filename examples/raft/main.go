// Command raft runs hashicorp/raft on goxio: three nodes, in one process, agree on a ledger.
// transport.go is the raft.Transport, and codec.go encodes raft's messages.
//
//	go -C examples/raft run .
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/goxio/goxio/xio"
)

// newEndpoint has calls to a dead peer fail soon.
func newEndpoint() (*xio.Endpoint, error) {
	return xio.New(xio.Config{FailFastAfter: 500 * time.Millisecond, MaxBackoff: 500 * time.Millisecond})
}

func main() {
	var transports []raft.Transport
	for range 3 {
		endpoint, err := newEndpoint()
		if err != nil {
			log.Fatal(err)
		}
		defer endpoint.Close()
		t, err := newTransport(context.Background(), endpoint, "tcp://127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		transports = append(transports, t)
	}
	nodes, err := startCluster(transports, time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	for _, node := range nodes {
		defer node.Shutdown()
	}
	for _, entry := range []string{"alice pays bob", "bob pays carol"} {
		applied := awaitLeader(nodes).Apply([]byte(entry), timeout)
		if err := applied.Error(); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: %+v\n", entry, applied.Response())
	}
}

func config(self raft.ServerAddress) *raft.Config {
	cfg := raft.DefaultConfig()
	cfg.LocalID, cfg.LogLevel = raft.ServerID(self), "off"
	return cfg
}

func members(addresses ...raft.ServerAddress) (c raft.Configuration) {
	for _, address := range addresses {
		c.Servers = append(c.Servers, raft.Server{ID: raft.ServerID(address), Address: address})
	}
	return c
}

// startCluster keeps everything in memory. A snapshot lets a node drop its old entries.
func startCluster(transports []raft.Transport, snapshotEvery time.Duration) (nodes []*raft.Raft, err error) {
	var addresses []raft.ServerAddress
	for _, t := range transports {
		cfg, store := config(t.LocalAddr()), raft.NewInmemStore()
		cfg.SnapshotInterval = snapshotEvery
		node, err := raft.NewRaft(cfg, new(ledger), store, store, raft.NewInmemSnapshotStore(), t)
		if err != nil {
			return nil, err
		}
		nodes, addresses = append(nodes, node), append(addresses, t.LocalAddr())
	}
	return nodes, nodes[0].BootstrapCluster(members(addresses...)).Error()
}

func awaitLeader(nodes []*raft.Raft) *raft.Raft {
	for ; ; time.Sleep(10 * time.Millisecond) {
		for _, node := range nodes {
			if node.State() == raft.Leader {
				return node
			}
		}
	}
}

// A ledger is the state machine: it counts its entries, and sums them in order.
type ledger struct {
	mu    sync.Mutex
	state tally
}

type tally struct{ Entries, Sum uint32 }

func (l *ledger) Apply(entry *raft.Log) any {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = tally{l.state.Entries + 1, crc32.Update(l.state.Sum, crc32.IEEETable, entry.Data)}
	return l.state
}

func (l *ledger) Snapshot() (raft.FSMSnapshot, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state, nil
}

func (l *ledger) Restore(snapshot io.ReadCloser) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return binary.Read(snapshot, binary.LittleEndian, &l.state)
}

// Persist implements raft.FSMSnapshot.
func (t tally) Persist(sink raft.SnapshotSink) error {
	return binary.Write(sink, binary.LittleEndian, t)
}

// Release implements raft.FSMSnapshot.
func (tally) Release() {}
