// Package transport defines what the layers above need from a way of moving bytes.
//
// Every transport is an ordered, reliable byte stream that never blocks its caller. Some
// can also move large payloads beside the stream: see Placer and Lender.
package transport

import (
	"context"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/mempool"
)

// A Transport makes the handles of one scheme for one endpoint.
type Transport interface {
	// Dial resolves addr afresh and connects. ctx bounds every step, and none after
	// Dial returns. log has the ids of the handle to be.
	Dial(ctx context.Context, addr Address, log *trace.Log) (Handle, error)
	Listen(ctx context.Context, addr Address) (Listener, error)
	// Close frees what the handles shared. They and the listeners are closed first.
	Close() error
}

// A Listener accepts handles.
type Listener interface {
	// Accept returns net.ErrClosed after Close. Any other error concerns one peer or
	// passes: the caller logs it, pauses and accepts again.
	Accept() (Handle, error)
	// Addr returns the bound address, with the real port.
	Addr() Address
	Close() error
}

// A Handle owns one socket, ring pair or queue pair.
//
// Read and WaitRead are called by one goroutine at a time, and so are Write and
// WaitWrite; not always the same one. A wait for writing must end even while nobody
// waits for reading, provided that Read is called every few milliseconds. The other
// methods are safe at any time. Once a handle has failed, every call that can return
// an error returns the first cause: io.EOF for an orderly close by the peer (after all
// its bytes were read), net.ErrClosed for our own.
type Handle interface {
	Info() Info
	// Read fills direct and then buf with the bytes that have arrived, and returns
	// their number: 0 if there are none. Either may be empty, but not both. The caller
	// spins on Read, so an empty one must be as cheap as possible.
	Read(direct, buf []byte) (int, error)
	// WaitRead parks until Read may have something to return. It may wake for nothing.
	WaitRead() error
	// Write takes a prefix of pieces and returns its length in bytes: 0 if there is no
	// room. All that it takes is sent without any further call. Afterwards the handle
	// does not touch that memory, except for a placed piece, whose Buffer it retains.
	Write(pieces []Piece) (int, error)
	// WaitWrite parks until Write may take more. It may wake for nothing.
	WaitWrite() error
	// Close ends both waits, gives written bytes a short, bounded time to leave, and
	// frees everything. When it returns, the peer can reach no granted memory, every
	// Revoke has been answered, and the handle holds no buffer. It may be called again.
	Close() error
}

// Info describes a handle. It never changes.
type Info struct {
	Local, Remote Address
	// Pollable says that spinning on Read is faster than WaitRead.
	Pollable bool
	// Intact says that bytes cannot be damaged on the way, so that checksums are pointless.
	Intact bool
	// Encrypted says that nobody else can read or change the stream.
	Encrypted bool
	// Identity, on an encrypted handle, may be called once a byte has been read.
	Identity func() Identity
}

// A Piece is a run of bytes to write.
type Piece struct {
	Bytes []byte
	// Buffer is the buffer that holds Bytes, or nil.
	Buffer *mempool.Buffer
	// Placed pieces go to Target, not into the stream, and arrive before any later
	// byte of the stream. Only a Placer gets them. When a piece is taken in part, the
	// caller advances Bytes and Target.Addr.
	Placed bool
	Target Target
}

// A Target is memory of the peer's that we may write.
type Target struct {
	Addr uint64
	Key  uint32
}

// A Placer is a handle whose peer can write into our memory. Its methods never block
// on the peer or the device, and never call back.
type Placer interface {
	// CanPlace reports whether bytes of b can be sent as placed pieces.
	CanPlace(b *mempool.Buffer) bool
	// Grant lets this peer, and no other, write p, which lies in b. The grant is in
	// force before any byte written afterwards arrives. The handle retains b until the
	// grant is revoked or the handle closed. If ok is false, the payload comes through
	// the stream.
	Grant(b *mempool.Buffer, p []byte) (t Target, ok bool)
	// Revoke ends a grant. If it returns false, the peer's access has ended. Otherwise
	// done runs once it has, from inside Read, Write or Close or on a goroutine of the
	// handle's, with none of the handle's locks held, and before b is released. A handle
	// that fails must be closed for that to happen.
	Revoke(t Target, done func()) (pending bool)
}

// An Aborter is a Placer whose Close would otherwise wait for written bytes before it ends the peer's access.
type Aborter interface {
	// Abort fails the handle with cause. It does not block, and does not call back.
	Abort(cause error)
}

// A Loan names bytes of ours that the peer can read in place.
type Loan struct {
	ID     uint32
	Offset uint64
}

// A Lender is a handle that shares memory with its peer. Its methods never block.
type Lender interface {
	// Alloc returns a buffer that Lend need not copy, or nil if there is no room. It
	// stays valid after Close, until its last release.
	Alloc(n int) *mempool.Buffer
	// Lend makes p, which lies in b, readable by the peer until the peer releases it or
	// the handle closes. It copies p unless b is from Alloc. If ok is false, there is
	// no room and the payload goes through the stream.
	Lend(b *mempool.Buffer, p []byte) (l Loan, ok bool)
	// Borrow returns the n bytes of the peer's loan, after checking it. The buffer's last
	// release gives the loan back; it stays valid after Close.
	Borrow(l Loan, n int) (*mempool.Buffer, error)
	// Trusted reports whether the peer is the same user. Bytes borrowed from any other
	// must be copied before they are used.
	Trusted() bool
}

// An Accessor is a Placer that can also read and write its peer's memory one-sidedly. Its
// methods never block on the peer or the device, and never call back.
type Accessor interface {
	// Expose is Grant for reading, writing or both. Revoke ends it. Any number may be in
	// force, for any length of time; if ok is false, the owner serves the accesses itself.
	Expose(b *mempool.Buffer, p []byte, read, write bool) (t Target, ok bool)
	// Access reads each piece's Target into its Bytes, or writes them there. No piece is
	// empty, CanPlace holds for each Buffer, and the handle copies the list and retains the
	// buffers. It queues what the device cannot take yet, and sends it without any further
	// call. done runs exactly once, as Revoke's does: with nil when all have completed, or
	// with the cause once a failed handle is closed. If the handle has failed already,
	// Access returns the cause and done does not run.
	Access(write bool, pieces []Piece, done func(error)) error
}
