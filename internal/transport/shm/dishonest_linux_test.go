package shm

import (
	"errors"
	"math"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
)

func TestBadWordsFailTheHandle(t *testing.T) {
	head := func(length uint32) func(*control, *handle) {
		return func(bad *control, _ *handle) { bad.word(0).Store(tagged(0, length)) }
	}
	consumed := func(position uint64) func(*control, *handle) {
		return func(bad *control, h *handle) {
			bad.consumed.Store(position)
			_, _ = h.Write([]transport.Piece{{Bytes: make([]byte, 2*ringSize)}})
		}
	}
	returned := func(ids ...uint32) func(*control, *handle) {
		return func(bad *control, h *handle) {
			h.Lend(nil, []byte{1}) // gets the highest id
			for i, id := range ids {
				bad.returns[i].Store(tagged(uint64(i), id))
			}
			h.Lend(nil, []byte{1})
		}
	}
	lent := func(loan transport.Loan, sizes ...int) func(*control, *handle) {
		return func(_ *control, h *handle) {
			for _, n := range sizes {
				if b, err := h.Borrow(loan, n); err == nil {
					defer b.Release()
				}
			}
		}
	}
	for name, misbehave := range map[string]func(*control, *handle){
		"empty record":        head(0),
		"long record":         head(maxRecord + 1),
		"endless record":      head(math.MaxUint32),
		"read too far":        consumed(ringSize + cellSize),
		"read half a cell":    consumed(4),
		"unknown return":      returned(3),
		"impossible return":   returned(maxLoans),
		"double return":       returned(maxLoans-1, maxLoans-1),
		"impossible loan":     lent(transport.Loan{ID: maxLoans}, 1),
		"loan over the end":   lent(transport.Loan{Offset: unitSize - 1}, 2),
		"loan that overflows": lent(transport.Loan{Offset: math.MaxUint64}, 2),
		"negative loan":       lent(transport.Loan{}, -1),
		"double loan":         lent(transport.Loan{}, 1, 1),
	} {
		t.Run(name, func(t *testing.T) {
			bad, h := pair(t, Config{ArenaSize: unitSize})
			misbehave(bad.own.control, h)
			if _, err := h.Read(nil, make([]byte, 1)); !errors.Is(err, errProtocol) {
				t.Errorf("Read returned %v", err)
			}
		})
	}
}

func TestMemoryThatCouldFaultIsRefused(t *testing.T) {
	const size, allSeals = controlSize + unitSize, sizeSeals | unix.F_SEAL_FUTURE_WRITE
	for _, c := range []struct {
		size, allocated int64
		seals           int
		want            string
	}{
		{size, size, allSeals &^ unix.F_SEAL_SHRINK, "not a sealed memfd"},
		{size, size, sizeSeals, "not a sealed memfd"},
		{size, 4096, allSeals, "not preallocated"},
		{4096, 4096, allSeals, "size of 4096"},
		{1 << 40, 4096, allSeals, "size of"},
	} {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		must(t, err)
		must(t, errors.Join(unix.Ftruncate(fd, c.size), unix.Fallocate(fd, 0, 0, c.allocated)))
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, c.seals)
		must(t, err)
		_, err = openSegment(fd, false)
		wantError(t, err, c.want)
		unix.Close(fd)
	}
}

func TestAnotherUserCannotChangeOurSegment(t *testing.T) {
	s, fd, err := createSegment(unitSize, false)
	must(t, err)
	defer s.discard()
	defer unix.Close(fd)
	_, mapErr := mapSegment(fd, controlSize+unitSize, unix.PROT_READ|unix.PROT_WRITE)
	punchErr := unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096)
	for _, err := range []error{mapErr, punchErr, unix.Ftruncate(fd, 0)} {
		if !errors.Is(err, os.ErrPermission) {
			t.Errorf("got %v", err)
		}
	}
}

func TestBadHandshakeIsToldWhy(t *testing.T) {
	ln := listen(t, Config{})
	hello, future := message{kind: greeting}.encode(), message{kind: greeting}.encode()
	future[4] = 9
	for want, script := range map[string][]byte{
		"version 9":             future,
		"does not speak":        make([]byte, messageSize),
		"message 3 in round 1":  message{kind: ready}.encode(),
		"offered 0 descriptors": append(hello, message{kind: offer}.encode()...),
	} {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: ln.Addr().Path})
		must(t, err)
		_, err = conn.Write(script)
		var m message
		for fds := []int(nil); err == nil && m.kind != refusal; closeAll(fds) {
			m, fds, err = receive(conn)
		}
		must(t, err)
		wantError(t, errors.New(m.reason), want)
		conn.Close()
	}
	transporttest.Connect(t, New(Config{}), ln)
}

func FuzzDecode(f *testing.F) {
	f.Add(message{kind: refusal, sameUser: true, reason: "why"}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		var p [messageSize]byte
		copy(p[:], data)
		if m, err := decode(&p); err == nil {
			if again, err := decode((*[messageSize]byte)(m.encode())); err != nil || again != m {
				t.Errorf("%+v came back as %+v, %v", m, again, err)
			}
		}
	})
}

// FuzzRing reads a ring whose last cells, and its first, hold anything at all.
func FuzzRing(f *testing.F) {
	const start = ringSize - 2*cellSize
	f.Add([]byte{200, 0, 0, 0, 0xff, 0x0f, 0, 0})
	own, peer := new(control), new(control)
	f.Fuzz(func(t *testing.T, data []byte) {
		var cells [8 * cellSize]byte
		copy(cells[:], data)
		copy(peer.ring[:], cells[copy(peer.ring[start:], cells[:]):])
		r := ringReader{own: own, peer: peer, position: start}
		n, err := r.read(make([]byte, 2*maxRecord))
		if err != nil && !errors.Is(err, errProtocol) || uint64(n) > r.position-start+uint64(r.taken) {
			t.Errorf("read %d bytes up to position %d: %v", n, r.position, err)
		}
	})
}
