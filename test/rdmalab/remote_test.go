package rdmalab

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// bothEnds returns the two ends of a session from adapter 0 to adapter 1.
func (l *Lab) bothEnds(t *testing.T) (dialler, acceptor *xio.Session) {
	sessions := make(chan *xio.Session, 1)
	dialler, _ = dial(t, l.endpoint(t, xio.Config{}), l.serve(t, l.endpoint(t, xio.Config{}), xio.Handler{Message: func(r *xio.Request) {
		sessions <- r.Session()
	}}, 1)...)
	check(t, dialler.Send(patience(t), xio.Message{}))
	return dialler, <-sessions
}

func pooled(t *testing.T, size int) *mempool.Buffer {
	b := must(newPool(t).TryGet(size))
	t.Cleanup(b.Release)
	return b
}

// mapped returns a buffer in a mapping of the user's own.
func mapped(t *testing.T, size int) *mempool.Buffer {
	memory := must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	region := must(mempool.NewRegion(memory))
	b := must(region.Buffer(0, size, nil))
	t.Cleanup(func() {
		b.Release()
		check(t, region.Close(context.Background()))
		check(t, unix.Munmap(memory))
	})
	return b
}

func remoteMemoryIsOneSided(t *testing.T, lab *Lab)   { accessOneSidedly(t, lab, pooled) }
func usersOwnMemoryIsOneSided(t *testing.T, lab *Lab) { accessOneSidedly(t, lab, mapped) }

func accessOneSidedly(t *testing.T, lab *Lab, memory func(*testing.T, int) *mempool.Buffer) {
	const size = 1 << 20
	far, near := memory(t, size), memory(t, size)
	s, owner := lab.bothEnds(t)
	exposure := must(owner.Expose(far.Segment(), xio.RemoteRead|xio.RemoteWrite))
	defer exposure.Revoke(patience(t))
	transfer := xio.Transfer{Handle: exposure.Handle(), Local: near.Segment()}
	// The first access fetches the key and registers. Some may be served while a side connection is made.
	Eventually(t, "the adapter reads", func() bool {
		before := lab.Counts().ReadBytes
		check(t, s.Read(patience(t), transfer))
		return lab.Counts().ReadBytes == before+size || !lab.reads()
	})

	data, before := noise(size), lab.Counts()
	copy(near.Bytes(), data)
	check(t, s.Write(patience(t), transfer))
	clear(near.Bytes())
	check(t, s.Read(patience(t), transfer))
	if !bytes.Equal(far.Bytes(), data) || !bytes.Equal(near.Bytes(), data) {
		t.Error("the data differ")
	}
	now := lab.Counts()
	read, written, sent := now.ReadBytes-before.ReadBytes, now.WrittenBytes-before.WrittenBytes, now.SentBytes-before.SentBytes
	t.Logf("%d bytes by READ, %d by WRITE, %d by SEND", read, written, sent)
	served := !lab.reads()
	if served != (read == 0) || !served && (read != size || written != size || sent > 1024) {
		t.Errorf("the accesses should have been served by the owner: %v", served)
	}
	if !served && now.Registrations != before.Registrations {
		t.Error("the memory was registered again")
	}
}

// The peer's adapter is still retrying a WRITE when Revoke returns, and when the cable heals.
func revokeOutlastsAWriteInAPartition(t *testing.T, lab *Lab) {
	const size = 4096
	far, near := pooled(t, size), pooled(t, size)
	s, owner := lab.bothEnds(t)
	write := func(e *xio.Exposure) xio.Transfer { return xio.Transfer{Handle: e.Handle(), Local: near.Segment()} }
	revoked, kept := must(owner.Expose(far.Segment(), xio.RemoteWrite)), must(owner.Expose(far.Segment(), xio.RemoteWrite))
	defer kept.Revoke(patience(t))
	check(t, s.Write(patience(t), write(revoked))) // fetches the key

	lab.SetLoss(1, true)
	outcome := make(chan error, 1)
	check(t, s.StartWrite(patience(t), []xio.Transfer{write(revoked)}, func(err error) { outcome <- err }))
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	revoked.Revoke(impatient)
	canary := noise(size)
	copy(far.Bytes(), canary)
	lab.SetLoss(1, false)

	if err := <-outcome; !errors.Is(err, xio.ErrOutcomeUnknown) {
		t.Errorf("the write ended with %v", err)
	}
	if err := s.Write(patience(t), write(revoked)); !errors.Is(err, xio.ErrBadHandle) {
		t.Errorf("a later write ended with %v", err)
	}
	if !bytes.Equal(far.Bytes(), canary) {
		t.Error("the peer wrote after the revocation")
	}
	check(t, s.Write(patience(t), write(kept)))
	if !bytes.Equal(far.Bytes(), near.Bytes()) {
		t.Error("another handle did not survive the resume")
	}
}
