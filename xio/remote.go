package xio

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
)

// Why a read or write of remote memory is refused. If the error also matches ErrNotSent,
// none of its transfers touched anything.
var (
	// ErrBadHandle says that the handle was revoked, or is another session's.
	ErrBadHandle = core.ErrBadHandle
	// ErrOutOfRange says that a transfer reaches outside the exposed memory.
	ErrOutOfRange = core.ErrOutOfRange
	// ErrAccessDenied says that the memory is not exposed for that kind of access.
	ErrAccessDenied = core.ErrAccessDenied
)

// Access says what a peer may do with exposed memory.
type Access uint8

// The kinds of access, which can be combined.
const (
	RemoteRead  = Access(wire.MayRead)
	RemoteWrite = Access(wire.MayWrite)
)

// A Handle names memory that one end of a session has exposed to the other. It is good
// on that session alone, across link faults and moves, until it is revoked.
type Handle struct {
	id   uint64
	size int64
}

const (
	// HandleSize is the size of an encoded Handle.
	HandleSize    = 17
	handleVersion = 1
)

// Len returns the size of the exposed memory.
func (h Handle) Len() int64 { return h.size }

// AppendBinary appends the handle in a form that a message can carry. It never fails.
func (h Handle) AppendBinary(b []byte) ([]byte, error) {
	b = binary.LittleEndian.AppendUint64(append(b, handleVersion), h.id)
	return binary.LittleEndian.AppendUint64(b, uint64(h.size)), nil
}

// MarshalBinary is AppendBinary to nothing.
func (h Handle) MarshalBinary() ([]byte, error) { return h.AppendBinary(nil) }

// UnmarshalBinary is the reverse of MarshalBinary.
func (h *Handle) UnmarshalBinary(p []byte) error {
	if len(p) != HandleSize || p[0] != handleVersion || int64(binary.LittleEndian.Uint64(p[9:])) <= 0 {
		return fmt.Errorf("xio: these %d bytes are not a handle of version %d", len(p), handleVersion)
	}
	*h = Handle{id: binary.LittleEndian.Uint64(p[1:]), size: int64(binary.LittleEndian.Uint64(p[9:]))}
	return nil
}

// An Exposure is memory that the peer of one session can reach without a handler.
type Exposure struct {
	session *Session
	handle  Handle
	shares  func() []core.Share
}

// Expose lets the peer read or write memory until Revoke, and holds a reference to its
// buffer meanwhile. On RDMA, a buffer from a pool or a mempool.Region is reached by the
// adapter alone; anywhere else this end's library serves the accesses.
func (s *Session) Expose(memory Segment, access Access) (*Exposure, error) {
	if err := checkLocal(memory); err != nil || len(memory.Bytes) == 0 {
		return nil, fmt.Errorf("xio: cannot expose %d bytes: want some, within a buffer; see mempool.Region and Wrap", len(memory.Bytes))
	}
	if access == 0 || access&^(RemoteRead|RemoteWrite) != 0 {
		return nil, fmt.Errorf("xio: access %d is not RemoteRead, RemoteWrite or both", access)
	}
	id, err := s.core.Expose(memory, wire.Rights(access))
	if err != nil {
		return nil, fmt.Errorf("xio: expose: %w", err)
	}
	return &Exposure{
		session: s, handle: Handle{id: id, size: int64(len(memory.Bytes))},
		shares: sync.OnceValue(func() []core.Share { return s.core.Revoke(id) }),
	}, nil
}

// Handle returns what the peer needs to reach the memory.
func (e *Exposure) Handle() Handle { return e.handle }

var errRecallIgnored = fmt.Errorf("%w a recall of exposed memory", ErrPeerTimeout)

// Revoke ends the exposure. When it returns, the peer cannot touch the memory, whatever
// has become of the link or the session. It lets accesses in flight finish until ctx ends
// or Config.PeerTimeout has passed, and then breaks the link, whose sessions resume. It
// blocks, so it is not for the progress loop.
func (e *Exposure) Revoke(ctx context.Context) {
	patience := time.NewTimer(e.session.endpoint.parts.Config.PeerTimeout)
	defer patience.Stop()
	waiting := true
	for _, share := range e.shares() {
		if waiting {
			select {
			case <-share.Gone:
				continue
			case <-ctx.Done():
			case <-patience.C:
			}
		}
		waiting = false
		select {
		case <-share.Gone:
		default:
			share.Channel.Fail(errRecallIgnored)
			<-share.Gone
		}
	}
}

// A Transfer pairs local memory with as many bytes of the peer's, from Offset on.
type Transfer struct {
	Handle Handle
	Offset int64
	// Local must lie in a buffer. After ErrOutcomeUnknown, the library may go on using it
	// for as long as it holds a reference.
	Local Segment
}

// Read copies the peer's memory into each transfer's Local. See StartRead.
func (s *Session) Read(ctx context.Context, transfers ...Transfer) error {
	return s.accessAndWait(ctx, false, transfers)
}

// Write copies each transfer's Local into the peer's memory. A message sent after it has
// returned finds the bytes there. See StartRead.
func (s *Session) Write(ctx context.Context, transfers ...Transfer) error {
	return s.accessAndWait(ctx, true, transfers)
}

// StartRead is the asynchronous form of Read. It never waits: beyond Config.MaxCalls
// accesses it fails with ErrFull. Unless it fails, done runs exactly once, as an Op's
// callbacks do. Transfers, and accesses that overlap in time, take effect in no particular
// order. One that a link fault or a move interrupts ends with ErrOutcomeUnknown, and is
// never repeated.
func (s *Session) StartRead(ctx context.Context, transfers []Transfer, done func(error)) error {
	return s.access(ctx, false, transfers, done)
}

// StartWrite is the asynchronous form of Write. See StartRead.
func (s *Session) StartWrite(ctx context.Context, transfers []Transfer, done func(error)) error {
	return s.access(ctx, true, transfers, done)
}

func (s *Session) accessAndWait(ctx context.Context, write bool, transfers []Transfer) error {
	result := make(chan error, 1)
	if err := s.access(ctx, write, transfers, func(err error) { result <- err }); err != nil {
		return err
	}
	return <-result
}

func (s *Session) access(ctx context.Context, write bool, transfers []Transfer, done func(error)) error {
	if done == nil {
		return core.NotSent(errors.New("an access needs a callback"))
	}
	if ctx.Err() != nil {
		return core.NotSent(core.ContextError(ctx))
	}
	list := make([]core.Transfer, len(transfers))
	for i, t := range transfers {
		if err := checkLocal(t.Local); err != nil {
			return core.NotSent(fmt.Errorf("transfer %d: %w", i, err))
		}
		list[i] = core.Transfer{ID: t.Handle.id, Offset: t.Offset, Local: t.Local}
	}
	return s.core.Access(ctx, write, list, done)
}

func checkLocal(local Segment) error {
	if local.Buffer == nil || !engine.InBuffer(local) {
		return errors.New("the local bytes lie in no buffer; see mempool.Wrap")
	}
	return nil
}
