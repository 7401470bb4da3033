// Blockcache fetches 2,000 blocks of 32 KiB from another endpoint's cache in one batch,
// with no handler involved. On RDMA the adapters do it alone.
//
//	go run ./examples/blockcache [URI]
//
// It runs both ends itself; the cache listens on URI, by default on TCP loopback.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

const (
	blockSize = 32 << 10
	blocks    = 2000
)

func main() {
	uri := "tcp://127.0.0.1:0"
	if len(os.Args) > 1 {
		uri = os.Args[1]
	}
	if err := run(os.Stdout, uri); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, uri string) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()

	// The cache is a mapping of the program's own. Each block starts with its number.
	arena, err := syscall.Mmap(-1, 0, blocks*blockSize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return err
	}
	for i := range blocks {
		binary.LittleEndian.PutUint64(arena[i*blockSize:], uint64(i))
	}
	region, err := mempool.NewRegion(arena)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, region.Close(ctx)); err == nil {
			err = syscall.Munmap(arena)
		}
	}()
	cache, err := region.Buffer(0, len(arena), nil)
	if err != nil {
		return err
	}
	defer cache.Release()

	server, err := xio.New(xio.Config{})
	if err != nil {
		return err
	}
	defer server.Close()
	listener, err := server.ListenWith(ctx, xio.ListenConfig{Accept: share(cache)}, uri)
	if err != nil {
		return err
	}
	return fetch(ctx, out, listener.Addrs()[0])
}

// share exposes the cache to each session for as long as it lasts, and hands over the handle at setup.
func share(cache *mempool.Buffer) func(context.Context, *xio.Offer) error {
	return func(_ context.Context, offer *xio.Offer) error {
		exposure, err := offer.Session.Expose(cache.Segment(), xio.RemoteRead)
		if err == nil {
			offer.Data, err = exposure.Handle().MarshalBinary()
		}
		return err
	}
}

func fetch(ctx context.Context, out io.Writer, uri string) error {
	client, err := xio.New(xio.Config{})
	if err != nil {
		return err
	}
	defer client.Close()
	session, err := client.Dial(ctx, uri)
	if err != nil {
		return err
	}
	var handle xio.Handle
	if err := handle.UnmarshalBinary(session.Peer().Data); err != nil {
		return err
	}
	buffer, err := client.Pool().Get(ctx, blocks*blockSize)
	if err != nil {
		return err
	}
	defer buffer.Release()

	wanted, batch := rand.Perm(blocks), make([]xio.Transfer, blocks)
	for i, block := range wanted {
		local := xio.Segment{Bytes: buffer.Bytes()[i*blockSize:][:blockSize], Buffer: buffer}
		batch[i] = xio.Transfer{Handle: handle, Offset: int64(block) * blockSize, Local: local}
	}
	start := time.Now()
	if err := session.Read(ctx, batch...); err != nil {
		return err
	}
	took := time.Since(start)
	for i, block := range wanted {
		if got := binary.LittleEndian.Uint64(batch[i].Local.Bytes); got != uint64(block) {
			return fmt.Errorf("asked for block %d and got %d", block, got)
		}
	}
	fmt.Fprintf(out, "fetched %d blocks of %d KiB over %s in %v\n", blocks, blockSize>>10, session.Snapshot().Transport, took.Round(time.Millisecond))
	return session.Close(ctx)
}
