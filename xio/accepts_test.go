package xio

import (
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/internal/transport"
)

type failingListener struct {
	transport.Listener
	failures chan error
}

func (l failingListener) Accept() (transport.Handle, error) { return nil, <-l.failures }
func (failingListener) Addr() transport.Address             { return transport.Address{} }

func TestAListenerThatHasDescriptorsAgainRecoversWithoutAPeer(t *testing.T) {
	for cause, recovers := range map[error]bool{
		&net.OpError{Op: "accept", Err: syscall.EMFILE}: true,
		syscall.EINVAL: false,
	} {
		synctest.Test(t, func(t *testing.T) {
			inner := failingListener{failures: make(chan error, 1)}
			l := countAccepts(inner)
			inner.failures <- cause
			_, _ = l.Accept()
			time.Sleep(time.Minute)
			go func() { _, _ = l.Accept() }()
			if synctest.Wait(); !l.snapshot().Failing {
				t.Errorf("%v: the listener recovered before a retry had shown anything", cause)
			}
			time.Sleep(time.Minute)
			if s := l.snapshot(); s.Failing == recovers || s.Failures.Count != 1 || recovers && s.InState != time.Minute {
				t.Errorf("%v: after a minute's wait for a peer: %+v", cause, s)
			}
			inner.failures <- net.ErrClosed
		})
	}
}
