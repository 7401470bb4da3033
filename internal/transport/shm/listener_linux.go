package shm

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

// maxPending bounds the connections that are shaking hands or waiting for Accept.
const maxPending = 128

// A listener gives each handshake a goroutine, so that a stalled one holds up no other.
type listener struct {
	transport *sharedMemory
	addr      transport.Address
	socket    net.Listener
	handles   chan transport.Handle
	errors    chan error
	closed    <-chan struct{}
	cancel    context.CancelFunc
	running   sync.WaitGroup
	failures  atomic.Uint64
}

func (s *sharedMemory) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	if err := s.check(addr); err != nil {
		return nil, err
	}
	socket, err := bind(ctx, addr.Path, s.Admit != nil)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &listener{
		transport: s, addr: addr, socket: socket, closed: ctx.Done(), cancel: cancel,
		handles: make(chan transport.Handle), errors: make(chan error),
	}
	l.running.Go(func() { l.serve(ctx) })
	return l, nil
}

func (l *listener) serve(ctx context.Context) {
	pending := make(chan struct{}, maxPending)
	for ctx.Err() == nil {
		conn, err := l.socket.Accept()
		if err != nil {
			select {
			case l.errors <- err:
			case <-l.closed:
			}
			continue
		}
		pending <- struct{}{}
		l.running.Go(func() {
			l.welcome(ctx, conn.(*net.UnixConn))
			<-pending
		})
	}
}

// welcome logs a failure itself. From Accept it would make the caller pause, and so let
// one bad peer slow the rest.
func (l *listener) welcome(ctx context.Context, conn *net.UnixConn) {
	log := l.transport.Log
	bounded, cancel := context.WithTimeout(ctx, l.transport.HandshakeTimeout)
	defer cancel()
	h, err := l.transport.establish(bounded, conn, l.addr, log)
	switch {
	case err == nil:
		select {
		case l.handles <- h:
		case <-l.closed:
			h.Close()
		}
	case ctx.Err() != nil || errors.Is(err, io.ErrUnexpectedEOF):
		log.Debug("shm handshake abandoned", zap.Error(err))
	default:
		if count := l.failures.Add(1); trace.Worth(count) {
			log.Warn("shm handshake failed", zap.Error(err), zap.Uint64("count", count))
		}
	}
}

func (l *listener) Accept() (transport.Handle, error) {
	select {
	case h := <-l.handles:
		return h, nil
	case err := <-l.errors:
		return nil, err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Addr() transport.Address { return l.addr }

// Close also removes the socket file, if it is still ours.
func (l *listener) Close() error {
	l.cancel()
	err := l.socket.Close()
	l.running.Wait()
	return err
}
