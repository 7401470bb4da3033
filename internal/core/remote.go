package core

import (
	"context"
	"errors"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// Package xio exports and documents these.
var (
	ErrBadHandle    = errors.New("the peer does not expose that memory to this session")
	ErrOutOfRange   = errors.New("outside the exposed range")
	ErrAccessDenied = errors.New("the exposure does not allow that access")
)

// Remote is the part of a Session that exposes memory, and reaches the peer's.
type Remote interface {
	// Expose retains memory's buffer, and returns the exposure's id.
	Expose(memory mempool.Segment, rights wire.Rights) (id uint64, err error)
	// Revoke starts to end an exposure. The peer's access is over once every share is gone.
	Revoke(id uint64) []Share
	// Access copies transfers, and retains their buffers. Unless it fails, done goes to the
	// Complete of the exchange's owner.
	Access(ctx context.Context, write bool, transfers []Transfer, done func(error)) error
}

// A Share is an exposure as one connection knows it. Failing the channel makes it go.
type Share struct {
	Gone    <-chan struct{}
	Channel Channel
}

// A Transfer pairs local memory with as much of an exposure.
type Transfer struct {
	ID     uint64
	Offset int64
	Local  mempool.Segment
}
