package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// A responder is the server's end of one session, on either API. Handlers reach its job
// with no lock. Lock order: responder.mu, server.mu.
type responder struct {
	server *server
	mode   mode
	peer   bufferSource

	job      atomic.Pointer[job] // set once
	planning atomic.Bool

	mu     sync.RWMutex // held to set the job or free it
	closed bool
}

// A bufferSource is a session or a connection: it has memory that reaches its peer with no copy.
type bufferSource interface {
	Buffer(ctx context.Context, n int) (*mempool.Buffer, error)
}

// A job is an accepted plan, and what has come of it.
type job struct {
	plan
	touch bool
	reply payload
	next  []atomic.Uint64 // for each lane, the sequence number that is due

	exposed  payload
	exposure *xio.Exposure

	handled, skipped, duplicated, corrupt atomic.Uint64
}

func (s *server) newResponder(m mode, peer bufferSource) *responder {
	return &responder{server: s, mode: m, peer: peer}
}

// handle takes one measured message and returns the data of its reply.
func (r *responder) handle(header []byte, data []xio.Segment) []xio.Segment {
	j := r.job.Load()
	if j == nil {
		return nil
	}
	j.handled.Add(1)
	if j.Verify {
		return j.reply.data(j.verify(header, data).window())
	}
	if j.touch {
		for i := range data {
			touch(data[i].Bytes)
		}
	}
	return j.reply.data(0)
}

func (j *job) verify(header []byte, data []xio.Segment) stamp {
	s, ok := parseStamp(header)
	if !ok || uint64(s.lane) >= uint64(len(j.next)) {
		j.corrupt.Add(1)
		return s
	}
	if j.Op == opWrite {
		data = []xio.Segment{j.slotRange(&j.exposed, s.lane)}
	}
	if !s.matches(data, j.Size) {
		j.corrupt.Add(1)
	}
	if due := j.next[s.lane].Load(); s.seq < due {
		j.duplicated.Add(1)
	} else {
		j.skipped.Add(s.seq - due)
		j.next[s.lane].Store(s.seq + 1)
	}
	return s
}

func (j *job) counts() counts {
	return counts{j.handled.Load(), j.skipped.Load(), j.duplicated.Load(), j.corrupt.Load()}
}

// guard runs a handler that may overlap with close, and keeps the reply's buffer for it.
// An inline handler needs none: it has returned before the next message or the last event.
func (r *responder) guard(handler func()) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	handler()
}

// control answers control messages, one at a time. It is called from a handler, outside
// guard, and does not block.
func (r *responder) control(body []byte, reply func([]byte)) {
	answer := func(resp response, err error) {
		if err != nil {
			resp.Error = fmt.Sprintf("%.500s", err) // It may quote the request, and must fit in a header.
		}
		encoded, _ := json.Marshal(resp) // Numbers and strings always encode.
		reply(encoded)
	}
	req, err := parseRequest(body)
	if err == nil && r.planning.Load() {
		err = errors.New("control messages overlap")
	}
	resp, restart := response{}, false
	switch {
	case err != nil:
	case req.Plan != nil:
		r.planning.Store(true)
		go func() { // Getting memory may block.
			handle, err := r.accept(*req.Plan, req.Touch)
			r.planning.Store(false)
			answer(response{Handle: handle}, err)
		}()
		return
	case req.Mode != nil:
		if err = req.Mode.validate(); err == nil {
			resp.Wait, restart = r.server.requestMode(*req.Mode)
		}
	case req.Last:
		if j := r.job.Load(); j != nil {
			resp.Counts = j.counts()
		}
		r.close()
	default:
		resp.Usage = readUsage()
	}
	answer(resp, err)
	if restart {
		r.server.restart <- struct{}{} // It has room for the one change that is under way.
	}
}

func (r *responder) accept(p plan, touch bool) (handle []byte, err error) {
	if err := p.validate(r.server.limits.MaxSize); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || r.job.Load() != nil {
		return nil, errors.New("a session takes one plan")
	}
	if err := r.server.admit(p.mode); err != nil {
		return nil, err
	}

	get := r.server.Pool.TryGet
	if p.ZeroCopy {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		get = func(n int) (*mempool.Buffer, error) { return r.peer.Buffer(ctx, n) }
	}
	j := &job{plan: p, touch: touch, next: make([]atomic.Uint64, p.Depth)}
	if j.reply, err = newPayload(p.ReplySize, p.Verify, get); err != nil {
		err = fmt.Errorf("no memory for a reply of %v: %w", byteSize(p.ReplySize), err)
	} else if p.isRemote() {
		handle, err = j.expose(r.peer, get)
	}
	if err != nil {
		r.end(j)
		return nil, err
	}
	r.job.Store(j)
	return handle, nil
}

func (r *responder) end(j *job) {
	if j.exposure != nil {
		go j.exposure.Revoke(context.Background()) // It may block, and holds a reference of its own.
	}
	j.exposed.release()
	j.reply.release()
	r.server.leave()
}

// close frees the job, at the end of the run or of the session.
func (r *responder) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if j := r.job.Swap(nil); j != nil {
		r.end(j)
	}
}
