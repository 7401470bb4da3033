package verbstest

import (
	"slices"
	"time"

	"github.com/goxio/goxio/internal/verbs"
)

// tick is how long postponed work waits.
const tick = 200 * time.Microsecond

func (f *Fabric) postpone(q *qp) {
	if q.postponed {
		return
	}
	q.postponed, f.late = true, append(f.late, q)
	if f.timer == nil {
		f.timer = time.AfterFunc(tick, f.catchUp)
	}
}

func (f *Fabric) catchUp() {
	f.mu.Lock()
	defer f.mu.Unlock()
	late := f.late
	f.late, f.timer = nil, nil
	f.random.Shuffle(len(late), func(i, j int) { late[i], late[j] = late[j], late[i] })
	for _, q := range late {
		if q.postponed = false; !q.closed {
			q.arrive()
			q.run()
			q.publishReceives()
			q.publishSends()
		}
	}
}

// run executes q's requests, in order, as far as the fabric lets it.
func (q *qp) run() {
	for q.executed < len(q.sends) && !q.device.adapter.removed {
		r := q.sends[q.executed]
		status, answered := q.execute(r)
		if !answered {
			q.f.postpone(q)
			return
		}
		q.executed++
		if status != verbs.Success || r.Signaled {
			q.complete(r, status)
		}
		if status != verbs.Success {
			q.enterError()
		}
	}
}

// execute reports false while the request gets no answer.
func (q *qp) execute(r *request) (verbs.Status, bool) {
	peer := q.peer
	if r.Op != verbs.OpWrite {
		q.arrive()
	}
	switch {
	case q.failed:
		return verbs.Flushed, true
	case r.Op == verbs.OpBind:
		return localStatus(q.bind(r)), true
	case r.Op == verbs.OpInvalidate:
		return localStatus(q.invalidate(r.Key)), true
	case peer.failed || !q.device.adapter.passes() || !peer.device.adapter.passes():
		if q.stalled.IsZero() {
			q.stalled = time.Now()
		}
		return verbs.RetryExceeded, time.Since(q.stalled) > q.f.RetryTimeout
	}
	q.stalled = time.Time{}
	switch {
	case q.path != nil && !peer.expects(q):
		_ = q.f.breach("a packet for a QP that is not connected to its sender, or expects another sequence number")
		return verbs.RetryExceeded, true
	case r.Op == verbs.OpSend && len(peer.receives.posted) == 0 && q.f.AllowRNR && !q.f.Profile.IWARP:
		return verbs.RNRExceeded, !q.patient
	}
	if !peer.heard && peer.id.unconfirmed {
		peer.emit(verbs.CommEstablished)
	}
	if peer.heard = true; r.Op == verbs.OpSend {
		return peer.receive(r), true
	}
	if r.Op == verbs.OpWrite && q.f.Profile.IWARP {
		onWire := &request{SendRequest: r.SendRequest}
		onWire.Segments = nil
		for _, s := range r.Segments {
			onWire.Segments = append(onWire.Segments, verbs.Segment{Bytes: slices.Clone(s.Bytes)})
		}
		q.inTransit = append(q.inTransit, onWire)
		q.f.postpone(q)
		return verbs.Success, true
	}
	return peer.serve(r), true
}

// arrive delivers the WRITEs in transit. A bad one ends the connection.
func (q *qp) arrive() {
	for _, r := range q.inTransit {
		if !q.peer.failed && q.peer.serve(r) != verbs.Success {
			q.enterError()
		}
	}
	q.inTransit = nil
}

// serve carries out a READ or WRITE of the peer's.
func (q *qp) serve(r *request) verbs.Status {
	access, count := verbs.RemoteRead, &q.f.counts.ReadBytes
	if r.Op == verbs.OpWrite {
		access, count = verbs.RemoteWrite, &q.f.counts.WrittenBytes
	}
	*count += int64(r.length())
	memory, ok := q.remote(r.Key, r.Addr, r.length(), access)
	if !ok {
		q.emit(verbs.QPAccessError)
		q.enterError()
		return verbs.RemoteAccessError
	}
	r.transfer(memory)
	return verbs.Success
}

func localStatus(err error) verbs.Status {
	if err != nil {
		return verbs.LocalQPError
	}
	return verbs.Success
}

func (r *request) transfer(far []byte) {
	for _, s := range r.Segments {
		if r.Op == verbs.OpRead {
			copy(s.Bytes, far)
		} else {
			copy(far, s.Bytes)
		}
		far = far[len(s.Bytes):]
	}
}

func (q *qp) emit(kind verbs.DeviceEventKind) {
	q.opened.events.push(verbs.DeviceEvent{Kind: kind, QP: q.number})
}

func (q *qp) receive(r *request) verbs.Status {
	f := q.f
	if len(q.receives.posted) == 0 {
		_ = f.breach("receiver not ready: a SEND found no posted receive")
		return verbs.RemoteInvalid
	}
	into := q.receives.posted[0]
	q.receives.posted = q.receives.posted[1:]
	done := completion{verbs.Completion{ID: into.ID, QP: q.number, Len: uint32(r.length())}, q, nil, into}
	if r.length() > len(into.Segment.Bytes) {
		done.Status = verbs.LocalLengthError
		q.lateReceives = append(q.lateReceives, done)
		q.enterError()
		return verbs.RemoteInvalid
	}
	r.transfer(into.Segment.Bytes)
	f.counts.SentBytes += int64(r.length())
	if q.lateReceives = append(q.lateReceives, done); f.oneIn(8) {
		f.postpone(q)
		return verbs.Success
	}
	// A reply overtakes the completion of its request.
	q.publishReceives()
	if f.oneIn(2) {
		q.publishSends()
	}
	return verbs.Success
}

func (q *qp) complete(r *request, status verbs.Status) {
	if status == verbs.Flushed && q.f.faults.SwallowFlushes {
		return
	}
	q.lateSends = append(q.lateSends, completion{verbs.Completion{ID: r.ID, Status: status, QP: q.number}, q, r, nil})
	if q.f.oneIn(3) {
		q.f.postpone(q)
	} else {
		q.publishSends()
	}
}

func (q *qp) publishSends() {
	if !q.f.faults.HoldSendCompletions || q.failed {
		q.publish(&q.lateSends)
	}
}

func (q *qp) publishReceives() { q.publish(&q.lateReceives) }

func (q *qp) publish(late *[]completion) {
	for _, c := range *late {
		q.cq.add(c)
	}
	*late = nil
}

func (q *qp) enterError() {
	if q.failed {
		return
	}
	q.failed = true
	q.publishReceives()
	q.publishSends()
	q.f.postpone(q)
	if q.srq != nil && q.heard && q.f.Profile.LosesSharedReceives && len(q.receives.posted) > 0 && q.f.oneIn(4) {
		q.receives.posted = q.receives.posted[1:]
	}
	switch {
	case q.f.faults.SwallowFlushes || q.device.adapter.removed:
	case q.srq == nil:
		for _, r := range q.receives.posted {
			q.cq.add(completion{verbs.Completion{ID: r.ID, Status: verbs.Flushed, QP: q.number}, q, nil, r})
		}
		q.receives.posted = nil
	case q.f.Profile.ReportsLastWQE:
		q.emit(verbs.LastWQEReached)
	}
}
