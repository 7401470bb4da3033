package main

import (
	"io"
	"math"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/xio"
)

const crowd = 5000

func linkSetup(n int) []byte {
	id := uint64(n+1) << 32
	return wire.Prefix{Type: wire.TypeLinkSetup}.Append([]byte(wire.Magic), wire.Marshal(wire.LinkSetup{
		Oldest: wire.Version, Newest: wire.Version, Supported: wire.FeatureChecksums | wire.FeatureSessions,
		Incarnation: id, Link: id, MaxBody: wire.MaxBody, TimeoutMS: 10000,
	}), true)
}

// opening returns what the nth member of the crowd says before it falls silent.
func opening(n int) []byte {
	link := linkSetup(n)
	switch n % 6 {
	case 0:
		return nil
	case 1:
		return link[:len(link)-1]
	case 2: // a link setup with a body of 4 GiB
		return wire.Prefix{Type: wire.TypeLinkSetup}.AppendWords([]byte(wire.Magic), math.MaxUint32, true)
	case 3: // all but the last byte of the largest session setup
		setup := wire.Prefix{Type: wire.TypeSetup, Flags: wire.FlagOpen, Channel: 1}.Append(link, make([]byte, wire.MaxHead-wire.PrefixSize), true)
		return setup[:len(setup)-1]
	case 4: // the start of a chunk of 2 GiB that nobody granted
		return append(wire.Chunk{Seq: 1, Size: 2 << 30}.Append(link, 0, 1, true), make([]byte, 32<<10)...)
	default: // sessions that never get past authentication: in all, more than the server has windows for
		for channel := range uint32(24) {
			link = wire.Prefix{Type: wire.TypeAuth, Flags: wire.FlagOpen, Channel: channel + 1}.Append(link, nil, true)
		}
		return link
	}
}

// amidCrowd has join add each member, and meanwhile calls with each size from an old client and from new ones.
func amidCrowd(t *testing.T, join func(n int, conn net.Conn), sizes ...int) *child {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil || files.Cur < crowd+500 {
		if os.Getenv("GOXIO_REQUIRE") != "" {
			t.Fatalf("ulimit -n is %d", files.Cur)
		}
		t.Skipf("ulimit -n is %d, too few for %d connections", files.Cur, crowd)
	}
	server := startChild(t)
	established := newNode(t, xio.Config{}).dial(server.uri)
	for n := range crowd {
		if join(n, server.connect(t)); n%500 == 499 {
			for _, s := range []*xio.Session{established, newNode(t, xio.Config{}).dial(server.uri)} {
				for _, size := range sizes {
					call(t, s, size)
				}
			}
		}
	}
	if faults := established.Snapshot().Reconnects; faults > 0 {
		t.Errorf("the established session lost its link %d times", faults)
	}
	peak := server.peakMemory()
	if t.Logf("peak resident memory: %d MiB", peak>>20); peak > 512<<20 {
		t.Errorf("%d MiB were resident", peak>>20)
	}
	return server
}

func TestServerCarriesOnAmid5000StalledHandshakes(t *testing.T) {
	server := amidCrowd(t, func(n int, conn net.Conn) {
		_, _ = conn.Write(opening(n)) // it may have been refused already
	}, 64, 1<<20)
	awaitStatus(t, server.socket, `LISTENING +\S+ +50\d\d `, `links refused: \d{3,}`)
}

func TestServerCarriesOnAmid5000SessionsThatAnnounce2GiB(t *testing.T) {
	untouched := must(unix.Mmap(-1, 0, 2<<30, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	t.Cleanup(func() { _ = unix.Munmap(untouched) })
	huge := wire.AppendMessage(nil, &wire.Message{Type: wire.TypeSend, Flags: wire.FlagAnnounced, Seq: 1, Data: xio.Plain(untouched)}, 1, true)
	server := amidCrowd(t, func(n int, conn net.Conn) {
		id := uint64(n+1) << 32
		setup := wire.Setup{Session: id, Token: wire.Token{id}, Epoch: 1, Terms: wire.Terms{Window: 32 << 10, MaxMessage: 2 << 30}}
		must(conn.Write(wire.Prefix{Type: wire.TypeSetup, Flags: wire.FlagOpen, Channel: 1}.Append(linkSetup(n), wire.Marshal(setup), true)))
		must(io.ReadFull(conn, make([]byte, len(wire.Magic))))
		for frame := make(wire.Frame, wire.MaxHead); frame.Type() != wire.TypeAccept; {
			must(io.ReadFull(conn, frame[:wire.PrefixSize]))
			must(io.ReadFull(conn, frame.Payload()))
		}
		must(conn.Write(huge))
	}, 64, 1<<20)
	awaitStatus(t, server.socket, `other huge messages to arrive`)
}
