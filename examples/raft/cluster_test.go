package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/goxio/goxio/internal/race"
)

const (
	nodeVar  = "RAFT_TEST_NODE" // makes the test binary a node, and names its directory
	patience = 2 * time.Minute
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(nodeVar); dir != "" {
		runNode(dir)
		return
	}
	os.Exit(m.Run())
}

// A heavyLedger has 200 MiB of ballast in its snapshots.
type heavyLedger struct {
	ledger
	restored atomic.Int64
}

type heavySnapshot struct{ tally }

func writeBallast(w io.Writer) (sum uint32, err error) {
	part := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(part) // it never fails
	for i := 0; i < 200 && err == nil; i++ {
		part[0] = byte(i)
		sum = crc32.Update(sum, crc32.IEEETable, part)
		_, err = w.Write(part)
	}
	return sum, err
}

func (s heavySnapshot) Persist(sink raft.SnapshotSink) error {
	err := s.tally.Persist(sink)
	sum, ballastErr := writeBallast(sink)
	return cmp.Or(err, ballastErr, binary.Write(sink, binary.LittleEndian, sum))
}

func (l *heavyLedger) Snapshot() (raft.FSMSnapshot, error) {
	return heavySnapshot{must(l.ledger.Snapshot()).(tally)}, nil
}

func (l *heavyLedger) Restore(snapshot io.ReadCloser) error {
	sum, want := crc32.NewIEEE(), uint32(0)
	err := l.ledger.Restore(snapshot)
	n, ballastErr := io.CopyN(sum, snapshot, 200<<20)
	if err = cmp.Or(err, ballastErr, binary.Read(snapshot, binary.LittleEndian, &want)); err == nil && sum.Sum32() != want {
		return errors.New("the ballast is damaged")
	}
	l.restored.Store(n)
	return err
}

// runNode prints its address, and answers each line of its input with one.
func runNode(dir string) {
	t := must(newTransport(context.Background(), must(newEndpoint()), "tcp://127.0.0.1:0"))
	cfg, store, state := config(t.LocalAddr()), raft.NewInmemStore(), new(heavyLedger)
	cfg.TrailingLogs, cfg.LeaderLeaseTimeout = 1, cfg.HeartbeatTimeout
	node := must(raft.NewRaft(cfg, state, store, store, must(raft.NewFileSnapshotStore(dir, 1, io.Discard)), t))
	fmt.Println(t.LocalAddr())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var addresses []raft.ServerAddress
		words := strings.Fields(lines.Text())
		for _, word := range words[1:] {
			addresses = append(addresses, raft.ServerAddress(word))
		}
		switch words[0] {
		case "bootstrap":
			fmt.Println(node.BootstrapCluster(members(addresses...)).Error())
		case "add":
			fmt.Println(node.AddNonvoter(raft.ServerID(addresses[0]), addresses[0], 0, timeout).Error())
		case "commit": // enough to fill batches
			var all []raft.Future
			for range 1000 {
				all = append(all, node.Apply(binary.AppendUvarint(nil, rand.Uint64()), timeout))
			}
			var err error
			for _, applied := range all {
				err = cmp.Or(err, applied.Error())
			}
			fmt.Println(err)
		case "snapshot":
			fmt.Println(node.Snapshot().Error())
		case "restored":
			fmt.Println(state.restored.Load())
		default:
			fmt.Println(must(state.ledger.Snapshot()))
		}
	}
}

type process struct {
	cmd     *exec.Cmd
	in      io.Writer
	out     *bufio.Scanner
	address string
}

func startProcess(t *testing.T) *process {
	p := &process{cmd: exec.CommandContext(t.Context(), os.Args[0])}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), nodeVar+"="+t.TempDir()), os.Stderr
	p.in, p.out = must(p.cmd.StdinPipe()), bufio.NewScanner(must(p.cmd.StdoutPipe()))
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.cmd.Wait() }) // it is killed
	p.out.Scan()
	p.address = p.out.Text()
	return p
}

func (p *process) ask(words ...string) string {
	if fmt.Fprintln(p.in, strings.Join(words, " ")); !p.out.Scan() {
		panic("a node has died")
	}
	return p.out.Text()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatal("timed out waiting until", what)
		}
	}
}

// lead returns the node that could do what only a leader can.
func lead(t *testing.T, nodes []*process, words ...string) (leader *process) {
	t.Helper()
	eventually(t, "a node can "+words[0], func() bool {
		return slices.ContainsFunc(nodes, func(p *process) bool { leader = p; return p.ask(words...) == "<nil>" })
	})
	return leader
}

func agree(t *testing.T, nodes []*process, entries int) {
	t.Helper()
	eventually(t, "all have the same ledger", func() bool {
		var got tally
		state := nodes[0].ask("state")
		must(fmt.Sscanf(state, "{%d %d}", &got.Entries, &got.Sum))
		return int(got.Entries) >= entries && !slices.ContainsFunc(nodes, func(p *process) bool { return p.ask("state") != state })
	})
}

func TestKilledLeaderAndLargeSnapshot(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector makes raft's checksum of a snapshot take a minute")
	}
	nodes := []*process{startProcess(t), startProcess(t), startProcess(t)}
	lead(t, nodes[:1], "bootstrap", nodes[0].address, nodes[1].address, nodes[2].address)
	leader := lead(t, nodes, "commit")
	agree(t, nodes, 1000)

	if err := leader.cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	nodes = slices.DeleteFunc(nodes, func(p *process) bool { return p == leader })
	lead(t, nodes, "commit")
	agree(t, nodes, 2000)

	for i := range nodes { // whichever leads, it has dropped its log
		lead(t, nodes[i:i+1], "snapshot")
	}
	newcomer := startProcess(t)
	lead(t, nodes, "add", newcomer.address)
	lead(t, nodes, "commit")
	agree(t, append(nodes, newcomer), 3000)
	if got := newcomer.ask("restored"); got != fmt.Sprint(200<<20) {
		t.Errorf("the newcomer restored %s bytes", got)
	}
}

func Example() {
	main()
	// Output:
	// alice pays bob: {Entries:1 Sum:614746289}
	// bob pays carol: {Entries:2 Sum:2962298150}
}
