package xio

import (
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/goxio/goxio/internal/transport"
)

// recoveredAfter is how long an accept must wait for a peer to show that it has a descriptor.
const recoveredAfter = time.Second

// A countingListener keeps a record of its accepts. mu is a leaf.
type countingListener struct {
	transport.Listener

	mu      sync.Mutex
	state   ListenerSnapshot
	since   time.Time
	retried time.Time // when the pending accept began, if the one before lacked a descriptor
}

func countAccepts(l transport.Listener) *countingListener {
	return &countingListener{Listener: l, state: ListenerSnapshot{URI: l.Addr().String()}, since: time.Now()}
}

func (l *countingListener) Accept() (transport.Handle, error) {
	l.mu.Lock()
	if l.state.Failing && lacksDescriptor(l.state.Failures.Last) {
		l.retried = time.Now()
	}
	l.mu.Unlock()
	handle, err := l.Listener.Accept()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noticeRecovery()
	l.retried = time.Time{}
	failing := err != nil && !errors.Is(err, net.ErrClosed)
	if failing {
		l.state.Failures = Failures{l.state.Failures.Count + 1, err}
	} else if err == nil {
		l.state.Accepted++
	}
	if failing != l.state.Failing {
		l.state.Failing, l.since = failing, time.Now()
	}
	return handle, err
}

func (l *countingListener) snapshot() ListenerSnapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noticeRecovery()
	l.state.InState = time.Since(l.since)
	return l.state
}

func (l *countingListener) noticeRecovery() {
	if l.state.Failing && !l.retried.IsZero() && time.Since(l.retried) >= recoveredAfter {
		l.state.Failing, l.since = false, l.retried
	}
}

// A socket's accept fails for want of a descriptor even when no peer waits, so no success
// may follow to end the failure. Other failures need a peer, and waiting proves nothing.
func lacksDescriptor(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "accept" && (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE))
}
