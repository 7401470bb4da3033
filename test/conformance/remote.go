package conformance

import (
	"bytes"
	"errors"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

var remoteScenarios = []func(*rig){
	remoteReadsAndWrites, messageSeesTheWriteBeforeIt, refusedAccessTouchesNothing, handlesSurviveAResume,
	interruptedAccessIsNotReplayed, revokeDuringAPartition, revokeUnderLoadSparesTheLink, closeWaitsForAccesses,
}

const readWrite = xio.RemoteRead | xio.RemoteWrite

// memory returns a pool buffer with the given contents, which the end of the scenario releases.
func (n *node) memory(contents []byte) xio.Segment {
	b, err := n.Pool().Get(n.r.ctx, len(contents))
	n.r.must(err)
	n.r.Cleanup(b.Release)
	copy(b.Bytes(), contents)
	return b.Segment()
}

// expose returns the handle as the peer would have it: from a message.
func (r *rig) expose(s *xio.Session, memory xio.Segment, access xio.Access) (*xio.Exposure, xio.Handle) {
	r.Helper()
	exposure, err := s.Expose(memory, access)
	r.must(err)
	encoded, err := exposure.Handle().MarshalBinary()
	r.must(err)
	var handle xio.Handle
	r.must(handle.UnmarshalBinary(encoded))
	equal(r, "the handle's length", handle.Len(), int64(len(memory.Bytes)))
	return exposure, handle
}

func part(s xio.Segment, offset, n int) xio.Segment {
	return xio.Segment{Bytes: s.Bytes[offset:][:n], Buffer: s.Buffer}
}

func filled(v byte, n int) []byte { return bytes.Repeat([]byte{v}, n) }

func (r *rig) holds(what string, got xio.Segment, want []byte) {
	r.Helper()
	if !bytes.Equal(got.Bytes, want) {
		r.Errorf("%s does not hold the bytes that it should", what)
	}
}

func remoteReadsAndWrites(r *rig) {
	const size = 3*chunk + 7
	p, want := r.serve(echo), transporttest.Noise(size)
	for _, side := range []struct {
		owner, user *node
		own, use    *xio.Session
	}{{p.server, p.client, p.far, p.near}, {p.client, p.server, p.near, p.far}} {
		// An adapter cannot reach wrapped memory, so there the owner serves the accesses.
		wrapped := mempool.Wrap(make([]byte, size), nil)
		for _, exposed := range []xio.Segment{side.owner.memory(make([]byte, size)), wrapped.Segment()} {
			exposure, handle := r.expose(side.own, exposed, readWrite)
			source, sink := side.user.memory(want), side.user.memory(make([]byte, size))
			r.must(side.use.Write(r.ctx, xio.Transfer{Handle: handle, Local: source}, xio.Transfer{Handle: handle, Offset: size, Local: part(source, 0, 0)}))

			// More transfers than may be in flight, out of order, and one that is cut into pieces.
			const block, blocks = 97, 600
			vector := []xio.Transfer{{Handle: handle, Offset: block * blocks, Local: part(sink, block*blocks, size-block*blocks)}}
			for i := blocks - 1; i >= 0; i-- {
				vector = append(vector, xio.Transfer{Handle: handle, Offset: int64(i * block), Local: part(sink, i*block, block)})
			}
			done := make(chan error, 1)
			r.must(side.use.StartRead(r.ctx, vector, func(err error) { done <- err }))
			r.must(receive(r, done))
			r.must(side.use.Read(r.ctx))
			exposure.Revoke(r.ctx)
			r.holds("the exposed memory", exposed, want)
			r.holds("the reader's memory", sink, want)
		}
		wrapped.Release()
	}
	equal(r, "reconnects", p.near.Snapshot().Reconnects, 0)
}

func messageSeesTheWriteBeforeIt(r *rig) {
	const size = chunk + 1
	var exposed atomic.Pointer[xio.Segment]
	p := r.serve(func(request *xio.Request) {
		r.holds("the exposed memory", *exposed.Load(), filled(request.Header[0], size))
		_ = request.Reply(xio.Message{})
	})
	memory, source := p.server.memory(make([]byte, size)), p.client.memory(make([]byte, size))
	exposed.Store(&memory)
	_, handle := r.expose(p.far, memory, xio.RemoteWrite)
	for round := range byte(r.count(50, 3)) {
		copy(source.Bytes, filled(round+1, size))
		r.must(p.near.Write(r.ctx, xio.Transfer{Handle: handle, Local: source}))
		r.must(receive(r, r.call(p.near, xio.Message{Header: []byte{round + 1}})))
	}
}

func refusedAccessTouchesNothing(r *rig) {
	const size = 4096
	p := r.serve(echo)
	neighbour := p.client.dialWith(xio.DialConfig{Lossy: true}, p.uri) // on the same link
	stranger := r.node(xio.Config{})
	memory, local := p.server.memory(filled(1, size)), p.client.memory(filled(2, size))
	_, good := r.expose(p.far, memory, readWrite)
	_, readOnly := r.expose(p.far, memory, xio.RemoteRead)
	_, writeOnly := r.expose(p.far, memory, xio.RemoteWrite)
	exposure, revoked := r.expose(p.far, memory, readWrite)
	r.must(p.near.Read(r.ctx, xio.Transfer{Handle: revoked, Local: p.client.memory(make([]byte, 1))}))
	exposure.Revoke(r.ctx)

	// Each bad transfer follows a good one, which must not happen either.
	try := func(access func(...xio.Transfer) error, bad xio.Transfer, cause error) {
		r.Helper()
		r.is(access(xio.Transfer{Handle: good, Local: local}, bad), xio.ErrNotSent, cause)
	}
	read := func(t ...xio.Transfer) error { return p.near.Read(r.ctx, t...) }
	write := func(t ...xio.Transfer) error { return p.near.Write(r.ctx, t...) }
	for _, access := range []func(...xio.Transfer) error{read, write} {
		for _, offset := range []int64{1, -1, size + 1, 1<<63 - 1} {
			try(access, xio.Transfer{Handle: good, Offset: offset, Local: local}, xio.ErrOutOfRange)
		}
		try(access, xio.Transfer{Handle: revoked, Local: local}, xio.ErrBadHandle)
		try(access, xio.Transfer{Local: local}, xio.ErrBadHandle)
		try(access, xio.Transfer{Handle: good, Local: xio.Segment{Bytes: []byte{0}}}, xio.ErrNotSent)
	}
	try(write, xio.Transfer{Handle: readOnly, Local: local}, xio.ErrAccessDenied)
	try(read, xio.Transfer{Handle: writeOnly, Local: local}, xio.ErrAccessDenied)
	r.is(neighbour.Write(r.ctx, xio.Transfer{Handle: good, Local: local}), xio.ErrNotSent, xio.ErrBadHandle)
	r.is(stranger.dial(p.uri).Write(r.ctx, xio.Transfer{Handle: good, Local: stranger.memory(filled(3, size))}), xio.ErrNotSent, xio.ErrBadHandle)

	r.roundTrip(neighbour, 64)
	r.holds("the exposed memory", memory, filled(1, size))
	r.holds("the local memory", local, filled(2, size))
	equal(r, "reconnects", p.near.Snapshot().Reconnects, 0)
}

func (r *rig) cutAndResume(p *pair) {
	r.Helper()
	before := p.near.Snapshot().Reconnects
	p.client.cut()
	r.until("the session resumes", func() bool { return p.near.Snapshot().Reconnects > before })
}

func handlesSurviveAResume(r *rig) {
	p, want := r.serve(echo), transporttest.Noise(large)
	exposure, handle := r.expose(p.far, p.server.memory(want), xio.RemoteRead)
	for range 3 {
		sink := p.client.memory(make([]byte, large))
		r.must(p.near.Read(r.ctx, xio.Transfer{Handle: handle, Local: sink}))
		r.holds("the reader's memory", sink, want)
		r.cutAndResume(p)
	}
	exposure.Revoke(r.ctx)
}

// stalledWrite begins a write of twos over ones that cannot end while the client's links stall.
func (r *rig) stalledWrite(p *pair) (memory xio.Segment, exposure *xio.Exposure, outcome <-chan error) {
	memory = p.server.memory(filled(1, large))
	exposure, handle := r.expose(p.far, memory, readWrite)
	r.must(p.near.Read(r.ctx, xio.Transfer{Handle: handle, Local: p.client.memory([]byte{0})}))
	p.client.stall()
	// The source is wrapped, so that the bytes go through the stream on every transport.
	source, done := mempool.Wrap(filled(2, large), nil), make(chan error, 1)
	defer source.Release()
	r.must(p.near.StartWrite(r.ctx, []xio.Transfer{{Handle: handle, Local: source.Segment()}}, func(err error) { done <- err }))
	return memory, exposure, done
}

func interruptedAccessIsNotReplayed(r *rig) {
	p := r.serve(echo)
	memory, exposure, outcome := r.stalledWrite(p)
	p.client.cut()
	r.is(receive(r, outcome), xio.ErrOutcomeUnknown, errCut)
	p.client.heal()
	r.roundTrip(p.near, large)
	exposure.Revoke(r.ctx)
	r.holds("the exposed memory", memory, filled(1, large))
}

func revokeDuringAPartition(r *rig) {
	p := r.serve(echo)
	memory, exposure, outcome := r.stalledWrite(p)
	exposure.Revoke(r.within(10 * time.Millisecond))
	copy(memory.Bytes, filled(9, large))
	p.client.heal()
	r.is(receive(r, outcome), xio.ErrOutcomeUnknown)
	r.roundTrip(p.near, large)
	err := p.near.Write(r.ctx, xio.Transfer{Handle: exposure.Handle(), Local: p.client.memory(filled(2, large))})
	r.is(err, xio.ErrNotSent, xio.ErrBadHandle)
	r.holds("the revoked memory", memory, filled(9, large))
}

func revokeUnderLoadSparesTheLink(r *rig) {
	p := r.connect(plan{dial: xio.DialConfig{Lossy: true}, handler: xio.Handler{Message: echo}})
	memory, source := p.server.memory(make([]byte, large)), p.client.memory(filled(2, large))
	for range r.count(30, 2) {
		exposure, handle := r.expose(p.far, memory, xio.RemoteWrite)
		var writes atomic.Int64
		writer := background(func() (err error) {
			for ; err == nil; writes.Add(1) {
				err = p.near.Write(r.ctx, xio.Transfer{Handle: handle, Local: source})
			}
			return err
		})
		r.until("the peer writes", func() bool { return writes.Load() > 0 })
		exposure.Revoke(r.ctx)
		copy(memory.Bytes, filled(9, large))
		r.is(receive(r, writer), xio.ErrBadHandle)
		r.holds("the revoked memory", memory, filled(9, large))
	}
	r.roundTrip(p.near, 64)
}

func closeWaitsForAccesses(r *rig) {
	p, want := r.serve(echo), transporttest.Noise(4*chunk)
	exposure, handle := r.expose(p.far, p.server.memory(want), xio.RemoteRead)
	vector, done := []xio.Transfer{{Handle: handle, Local: p.client.memory(make([]byte, len(want)))}}, make(chan error, 1)
	r.must(p.near.StartRead(r.ctx, vector, func(err error) { done <- err }))
	r.must(errors.Join(p.near.Close(r.ctx), receive(r, done)))
	r.holds("the reader's memory", vector[0].Local, want)
	r.is(p.near.Read(r.ctx, vector...), xio.ErrNotSent, xio.ErrClosed)
	exposure.Revoke(r.ctx)
}
