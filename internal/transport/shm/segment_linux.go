package shm

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	cellSize     = 128       // two cache lines, which processors tend to fetch as a pair
	ringSize     = 512 << 10 // a power of two
	maxLoans     = 1024      // outstanding at once, each way
	controlSize  = 64<<10 + ringSize
	maxArenaSize = 1 << 30

	memfdName = "goxio-shm"
	sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
)

// errProtocol is matched by every error that blames the peer's words.
var errProtocol = errors.New("shm: the peer broke the protocol")

// A control is the start of a segment, and the arena follows it. Only the segment's owner
// writes it. Changing this layout needs a new version.
type control struct {
	header
	_    [controlSize - ringSize - unsafe.Sizeof(header{})]byte
	ring [ringSize]byte
}

// A header keeps words that change at different times in different cells.
type header struct {
	readerParks atomic.Uint32 // odd while the owner's reader is parked
	closed      atomic.Uint32 // not zero once the owner has closed
	_           [cellSize - 8]byte
	writerParks atomic.Uint32 // odd while the owner's writer is parked
	_           [cellSize - 4]byte
	consumed    atomic.Uint64 // the owner has read the other ring at least this far
	_           [cellSize - 8]byte
	returns     [maxLoans]atomic.Uint64 // a ring of tagged ids: the loans that the owner gave back
}

// tagged makes a word that proves it was written for place number index of a ring.
func tagged(index uint64, value uint32) uint64 { return (index+1)<<32 | uint64(value) }

// untag returns the value in word, if it was written for place number index.
func untag(index, word uint64) (value uint32, ok bool) {
	return uint32(word), uint32(word>>32) == uint32(index+1)
}

// A segment is one mapping of a memfd. Whoever uses control keeps the segment reachable.
type segment struct {
	control *control
	arena   []byte
}

// createSegment returns a segment and its descriptor. Taking all its memory now turns a
// shortage into an error here, where a later page fault could only raise SIGBUS.
func createSegment(arenaSize int, peerMayWrite bool) (*segment, int, error) {
	fd, err := unix.MemfdCreate(memfdName, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, 0, os.NewSyscallError("memfd_create", err)
	}
	s, err := fillSegment(fd, controlSize+arenaSize, peerMayWrite)
	if err != nil {
		unix.Close(fd)
		return nil, 0, err
	}
	return s, fd, nil
}

func fillSegment(fd, size int, peerMayWrite bool) (*segment, error) {
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(fd, 0, 0, int64(size))
	}
	if err != nil {
		return nil, fmt.Errorf("reserving %d bytes of shared memory: %w", size, err)
	}
	s, err := mapSegment(fd, size, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, err
	}
	seals := sizeSeals
	if !peerMayWrite {
		seals |= unix.F_SEAL_FUTURE_WRITE
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals); err != nil {
		s.discard()
		return nil, fmt.Errorf("sealing shared memory (between users this needs Linux 5.1): %w", err)
	}
	return s, nil
}

// openSegment maps the peer's segment, once sure that no access to it can fault. That of
// our own user is writable, so that a handler may change a payload as it may on TCP.
func openSegment(fd int, trusted bool) (*segment, error) {
	want, protection := sizeSeals, unix.PROT_READ|unix.PROT_WRITE
	if !trusted {
		// The seal on writing also forbids punching holes.
		want, protection = sizeSeals|unix.F_SEAL_FUTURE_WRITE, unix.PROT_READ
	}
	if seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || seals&want != want {
		return nil, fmt.Errorf("%w: its memory is not a sealed memfd", errProtocol)
	}
	var file unix.Stat_t
	var fs unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &file), unix.Fstatfs(fd, &fs)); err != nil {
		return nil, fmt.Errorf("inspecting the peer's memory: %w", err)
	}
	switch {
	case file.Size <= controlSize || file.Size > controlSize+maxArenaSize:
		return nil, fmt.Errorf("%w: its memory has a size of %d bytes", errProtocol, file.Size)
	case fs.Type != unix.TMPFS_MAGIC || file.Blocks*512 < file.Size:
		return nil, fmt.Errorf("%w: its memory is not preallocated in ordinary pages", errProtocol)
	}
	return mapSegment(fd, int(file.Size), protection)
}

func mapSegment(fd, size, protection int) (*segment, error) {
	start, err := unix.MmapPtr(fd, 0, nil, uintptr(size), protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: %w", size, err)
	}
	memory := unsafe.Slice((*byte)(start), size)
	s := &segment{control: (*control)(start), arena: memory[controlSize:]}
	runtime.AddCleanup(s, unmap, memory[:controlSize])
	return s, nil
}

// retireControl puts private, empty pages in the control's place. A call that races with
// Close then touches those, so Read and Write need no lock. The addresses, which cost no
// memory, are given up once the segment is unreachable.
func (s *segment) retireControl() {
	// Replacing a mapping by one of the same size needs nothing that could run out.
	_, _ = unix.MmapPtr(-1, 0, unsafe.Pointer(s.control), controlSize, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_FIXED|unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	runtime.KeepAlive(s)
}

// discard frees a segment that no handle uses.
func (s *segment) discard() {
	if s != nil {
		s.retireControl()
		unmap(s.arena)
	}
}

// unmap can fail only for a range that is no mapping.
func unmap(memory []byte) { _ = unix.MunmapPtr(unsafe.Pointer(&memory[0]), uintptr(len(memory))) }
