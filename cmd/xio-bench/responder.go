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

// A responder is the answering end of one session, on either API. Handlers reach its job
// with no lock. Lock order: responder.mu, reverse.mu, server.mu.
type responder struct {
	server *server // nil in the client of a bidirectional run
	mode   mode
	peer   channel

	job      atomic.Pointer[job] // set once
	planning atomic.Bool

	mu     sync.RWMutex // held to set the job or free it
	closed bool
}

func (s *server) newResponder(m mode, peer channel) *responder {
	return &responder{server: s, mode: m, peer: peer}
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
	case r.server == nil:
		err = errors.New("a client takes no control messages")
	case req.Plan != nil || req.Reverse != "":
		r.planning.Store(true)
		go func() {
			resp, err := r.slowControl(req)
			r.planning.Store(false)
			answer(resp, err)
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

// slowControl carries out the requests that may wait, for memory or for lanes.
func (r *responder) slowControl(req request) (resp response, err error) {
	if req.Plan != nil {
		resp.Habits = true
		resp.Handle, err = r.accept(*req.Plan, req.Touch)
	} else if j := r.job.Load(); j != nil {
		resp.Reverse, err = j.reverse.command(req.Reverse)
	} else {
		err = errors.New("the session has no plan")
	}
	return resp, err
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
	if err := r.server.admit(p); err != nil {
		return nil, err
	}

	get := r.server.Pool.TryGet
	if p.ZeroCopy {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		get = func(n int) (*mempool.Buffer, error) { return r.peer.buffer(ctx, n) }
	}
	j, err := newJob(p, touch, get)
	switch {
	case err != nil:
		r.server.leave(p)
		return nil, err
	case p.isRemote():
		handle, err = j.expose(r.peer, get)
	case p.Bidirectional:
		j.reverse = new(reverse)
		j.reverse.request, err = p.localMemory(false, get)
		j.reverse.lanes = newLanes(p, r.peer, &j.reverse.request, xio.Handle{})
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
	switch {
	case r.server == nil:
	case j.reverse != nil:
		j.reverse.close(func() { r.server.leave(j.plan) })
	default:
		r.server.leave(j.plan)
	}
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
