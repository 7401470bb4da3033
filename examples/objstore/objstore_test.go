package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/test/rdmalab"
	"github.com/goxio/goxio/xio"
)

const (
	patience = 2 * time.Minute
	// childEnv makes the test binary a daemon whose links are cut at random: ID:DIR.
	childEnv = "OBJSTORE_TEST_DAEMON"
)

func TestMain(m *testing.M) {
	if id, dir, ok := strings.Cut(os.Getenv(childEnv), ":"); ok {
		if err := runChild(id, dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func runChild(id, dir string) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends with the parent
		stop()
	}()
	cluster, err := loadCluster(dir)
	n, badID := strconv.Atoi(id)
	if err = errors.Join(err, badID); err != nil {
		return err
	}
	return serve(ctx, os.Stdout, cluster, tuning{endpoint: xio.Config{Network: new(brittle)}}, n)
}

// brittle cuts each connection that it dials after a random number of bytes, and says so.
type brittle struct{ net.ListenConfig }

func (*brittle) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &brittleConn{Conn: conn, left: rand.N(1 << 20)}, nil
}

type brittleConn struct {
	net.Conn
	left int
}

func (c *brittleConn) Write(p []byte) (int, error) {
	if c.left -= len(p); c.left < 0 {
		n, _ := c.Conn.Write(p[:max(0, len(p)+c.left)])
		fmt.Println("cut")
		return n, errors.Join(net.ErrClosed, c.Close())
	}
	return c.Conn.Write(p)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience || t.Failed() {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func storeDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "objstore") //nolint:usetesting // t.TempDir is too long for a socket's path
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// quietHost is a loopback address whose ports no dial takes while a daemon is away.
func quietHost() string {
	if runtime.GOOS != "linux" {
		return "127.0.0.1"
	}
	return fmt.Sprintf("127.%d.%d.2", 1+rand.N(250), rand.N(250))
}

// content repeats a random block, which is quick under the race detector. The block's length
// is a prime, so that a misplaced page or chunk shows.
func content(n int64, maxSize int) []byte {
	size, block := int(n*104729)%maxSize, make([]byte, 4099)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(block)
	return bytes.Repeat(block, size/len(block)+1)[:size]
}

// A load puts numbered objects until it is stopped. Every put must succeed.
type load struct {
	t       *testing.T
	client  *client
	maxSize int
	next    atomic.Int64
	done    atomic.Int64
	stopped atomic.Bool
	workers sync.WaitGroup
}

func startLoad(t *testing.T, cluster *cluster, depth, maxSize int) *load {
	c, err := newClient(cluster, patience)
	must(t, err)
	l := &load{t: t, client: c, maxSize: maxSize}
	t.Cleanup(func() {
		l.stopped.Store(true)
		l.workers.Wait()
		must(t, c.close())
	})
	for range depth {
		l.workers.Go(func() {
			for !l.stopped.Load() {
				n := l.next.Add(1)
				if err := c.put(t.Context(), fmt.Sprint(n), content(n, maxSize)); err != nil {
					t.Errorf("put %d: %v", n, err)
					return
				}
				l.done.Add(1)
			}
		})
	}
	return l
}

func (l *load) advance(puts int64) {
	l.t.Helper()
	goal := l.done.Load() + puts
	eventually(l.t, "more puts are done", func() bool { return l.done.Load() >= goal })
}

// verify stops the load, and reads every object back from every daemon.
func (l *load) verify() {
	l.stopped.Store(true)
	l.workers.Wait()
	for n := range l.next.Load() {
		for id := range l.client.cluster.Members {
			var got bytes.Buffer
			must(l.t, l.client.get(l.t.Context(), id, fmt.Sprint(n+1), &got))
			if !bytes.Equal(got.Bytes(), content(n+1, l.maxSize)) {
				l.t.Fatalf("osd.%d has the wrong bytes for object %d", id, n+1)
			}
		}
	}
}

func eachWire(t *testing.T, test func(t *testing.T, transport string)) {
	transports := []string{"tcp", "v2", "shm"}
	if runtime.GOOS != "linux" {
		transports = transports[:2]
	}
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) { test(t, transport) })
	}
}

func TestCommands(t *testing.T) {
	eachWire(t, func(t *testing.T, transport string) { testCommands(t, transport, quietHost()) })
}

func testCommands(t *testing.T, transport, host string) {
	dir := storeDir(t)
	ctx, stop := context.WithCancel(t.Context())
	lines, announce := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := run(ctx, []string{"up", dir, "--transport", transport, "--host", host}, announce)
		announce.CloseWithError(err)
		ended <- err
	}()
	defer func() {
		stop()
		must(t, <-ended)
	}()
	for reader, i := bufio.NewReader(lines), 0; i < clusterSize; i++ {
		_, err := reader.ReadString('\n')
		must(t, err)
	}
	command := func(args ...string) (string, error) {
		var out strings.Builder
		err := run(ctx, args, &out)
		return out.String(), err
	}
	file := filepath.Join(dir, "input")
	for _, size := range []int{0, 5, blockSize, 300*blockSize + 1} {
		data := bytes.Repeat([]byte{byte(size)}, size)
		must(t, os.WriteFile(file, data, 0o600))
		_, err := command("put", dir, "../a name", file)
		must(t, err)
		for id := range clusterSize {
			if got, err := command("get", dir, "../a name", "--from", strconv.Itoa(id)); err != nil || got != string(data) {
				t.Errorf("osd.%d returned %d of %d bytes, and %v", id, len(got), size, err)
			}
		}
	}
	if out, err := command("bench", dir, "--size", "8192", "--count", "12"); err != nil || strings.Count(out, "objects/s") != 2 {
		t.Errorf("bench printed %q and returned %v", out, err)
	}
	for want, args := range map[string][]string{
		`no object "b"`:      {"get", dir, "b"},
		"there is no osd.3":  {"get", dir, "b", "--from", "3"},
		"another daemon has": {"daemon", dir, "0"},
		"no store here":      {"get", filepath.Join(dir, "elsewhere"), "b"},
	} {
		if _, err := command(args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q returned %v, want %q", args, err, want)
		}
	}
}

func TestStoreKeepsTheNewestRevisionAndFindsDamage(t *testing.T) {
	s, err := openStore(t.TempDir())
	must(t, err)
	defer s.close()
	allocate := func(_ context.Context, n int) (*mempool.Buffer, error) {
		return mempool.Wrap(make([]byte, n), nil), nil
	}
	must(t, s.write("a", 2, []byte("new"), checksum([]byte("new"))))
	must(t, s.write("a", 1, []byte("old"), checksum([]byte("old"))))
	if got, err := s.read(t.Context(), "a", allocate); err != nil || string(got.Bytes()) != "new" {
		t.Fatalf("a late write replaced a newer one, or %v", err)
	}
	good, err := os.ReadFile(s.path("a"))
	must(t, err)
	for want, damage := range map[string]func([]byte) []byte{
		"checksum is wrong": func(b []byte) []byte { b[0]++; return b },
		"has format 2":      func(b []byte) []byte { b[len(b)-8]++; return b },
		"trailer is wrong":  func(b []byte) []byte { return b[1:] },
		"is damaged":        func(b []byte) []byte { return b[:2] },
	} {
		must(t, os.WriteFile(s.path("a"), damage(bytes.Clone(good)), 0o600))
		if _, err := s.read(t.Context(), "a", allocate); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAcknowledgedObjectsSurviveCutsAndAKill(t *testing.T) { eachWire(t, testCutsAndAKill) }

func testCutsAndAKill(t *testing.T, transport string) {
	cluster, err := createCluster(storeDir(t), transport, quietHost())
	must(t, err)
	var cuts atomic.Int64
	spawn := func(id int) (kill func()) {
		child := exec.Command(os.Args[0])
		child.Env, child.Stderr = append(os.Environ(), fmt.Sprintf("%s=%d:%s", childEnv, id, cluster.dir)), os.Stderr
		_, err := child.StdinPipe()
		must(t, err)
		out, err := child.StdoutPipe()
		must(t, errors.Join(err, child.Start()))
		go func() {
			for lines := bufio.NewScanner(out); lines.Scan(); {
				if lines.Text() == "cut" {
					cuts.Add(1)
				}
			}
		}()
		kill = sync.OnceFunc(func() { _, _ = child.Process.Kill(), child.Wait() })
		t.Cleanup(kill)
		return kill
	}
	spawn(0)
	spawn(1)
	kill := spawn(2)
	l := startLoad(t, cluster, 8, 200_000)
	l.advance(60)
	kill()
	spawn(2)
	l.advance(60)
	if transport != "shm" { // whose links end only with a process
		eventually(t, "links were cut 20 times", func() bool { return cuts.Load() >= 20 })
	}
	l.verify()
	t.Logf("%d objects, %d cuts", l.done.Load(), cuts.Load())
}

func startDaemons(t *testing.T, cluster *cluster, tune func() tuning) []*daemon {
	var daemons []*daemon
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
		defer cancel()
		must(t, shutdown(ctx, daemons...))
	})
	for id := range cluster.Members {
		d, err := startDaemon(t.Context(), cluster, id, tune())
		must(t, err)
		daemons = append(daemons, d)
	}
	return daemons
}

func TestFullThrottlesAndPoolsStopNeitherPutsNorHeartbeats(t *testing.T) {
	eachWire(t, testFullThrottlesAndPools)
}

func testFullThrottlesAndPools(t *testing.T, transport string) {
	const poolLimit, maxSize = 4 << 20, 1 << 20
	cluster, err := createCluster(storeDir(t), transport, quietHost())
	must(t, err)
	daemons := startDaemons(t, cluster, func() tuning {
		pool, err := mempool.New(mempool.Config{Limit: poolLimit})
		must(t, err)
		return tuning{endpoint: xio.Config{Pool: pool}, clientMessages: 6, clientBytes: poolLimit}
	})
	beat := func() {
		for _, d := range daemons {
			goal := d.beats.Load() + 2
			eventually(t, "heartbeats were answered under load", func() bool { return d.beats.Load() >= goal })
		}
	}
	// The load alone would exhaust a pool only by chance.
	var taken []*mempool.Buffer
	for _, d := range daemons {
		for range poolLimit / maxSize {
			b, err := d.endpoint.Pool().Get(t.Context(), maxSize)
			must(t, err)
			taken = append(taken, b)
		}
	}
	l := startLoad(t, cluster, 48, maxSize)
	eventually(t, "a put waits for a pool", func() bool {
		return slices.ContainsFunc(daemons, func(d *daemon) bool { return d.endpoint.Pool().Stats().Misses > 0 })
	})
	beat()
	for _, b := range taken {
		b.Release()
	}
	// The puts pile up at whichever daemon is the slowest.
	eventually(t, "a client throttle is full", func() bool {
		return slices.ContainsFunc(daemons, func(d *daemon) bool {
			throttles := d.public.Snapshot().Throttles
			// On msgr2 one message runs at a time, and those behind it get only half the throttle.
			return len(throttles) > 0 && (throttles[0].Waiting > 0 || transport == "v2" && throttles[0].Messages >= 3)
		})
	})
	beat()
	l.advance(30)
	l.verify()
	for _, d := range daemons {
		if missed := d.missedBeats.Load(); missed > 0 {
			t.Errorf("osd.%d missed %d heartbeats", d.id, missed)
		}
	}
}

func TestRollingRestartLeavesNoOutcomeUnknown(t *testing.T) { eachWire(t, testRollingRestart) }

func testRollingRestart(t *testing.T, transport string) {
	cluster, err := createCluster(storeDir(t), transport, quietHost())
	must(t, err)
	daemons := startDaemons(t, cluster, func() tuning { return tuning{} })
	l := startLoad(t, cluster, 12, 100_000)
	var unknown int64
	for id, old := range daemons {
		l.advance(25)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		must(t, shutdown(ctx, old))
		cancel()
		unknown += old.peers.unknown.Load()
		daemons[id], err = startDaemon(t.Context(), cluster, id, tuning{})
		must(t, err)
	}
	l.advance(25)
	l.verify()
	for _, d := range daemons {
		unknown += d.peers.unknown.Load()
	}
	// msgr2 has no goodbye, so there it is enough that every put succeeded in the end.
	if clients := l.client.unknown.Load(); clients+unknown > 0 && transport != "v2" {
		t.Errorf("the outcome was unknown %d times for the client and %d times for primaries", clients, unknown)
	}
}

func TestGuestCommands(t *testing.T) {
	rdmalab.RequireGuest(t)
	testCommands(t, "rdma", "192.0.2.1")
}
