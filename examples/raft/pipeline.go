package main

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// Full batches overlap. After a smaller one the pipeline drains, while the next batch gathers.
const (
	fullBatch     = 64 // raft's default for MaxAppendEntries
	pipelineDepth = 8
)

type pipeline struct {
	t       *transport
	target  raft.ServerAddress
	flying  []*future
	done    chan raft.AppendFuture
	stalled *time.Timer // costs less than a timeout for each call
	scratch []byte
}

func (t *transport) AppendEntriesPipeline(_ raft.ServerID, to raft.ServerAddress) (raft.AppendPipeline, error) {
	return &pipeline{t: t, target: to, done: make(chan raft.AppendFuture, 256), stalled: time.NewTimer(timeout)}, nil
}

func (p *pipeline) Consumer() <-chan raft.AppendFuture { return p.done }
func (p *pipeline) Close() error                       { return nil }

// AppendEntries waits for room after it has sent, so that raft makes the next batch as late as it can.
func (p *pipeline) AppendEntries(q *raft.AppendEntriesRequest, r *raft.AppendEntriesResponse) (raft.AppendFuture, error) {
	if len(p.done)+pipelineDepth > cap(p.done) { // the callback must never block
		return nil, raft.ErrPipelineShutdown
	}
	f := &future{began: time.Now(), request: q, response: r, over: make(chan struct{})}
	p.scratch = encode(p.scratch[:0], q)
	err := p.t.start(context.Background(), p.target, p.scratch, r, func(err error) {
		f.err = err
		close(f.over)
		p.done <- f
	})
	p.stalled.Reset(timeout)
	for p.flying = append(p.flying, f); err == nil && (len(p.flying) == pipelineDepth || len(p.flying) > 0 && len(q.Entries) < fullBatch); {
		select {
		case <-p.flying[0].over:
			p.flying = slices.Delete(p.flying, 0, 1)
		case <-p.stalled.C:
			err = context.DeadlineExceeded
		}
	}
	return f, err
}

type future struct {
	began    time.Time
	request  *raft.AppendEntriesRequest
	response *raft.AppendEntriesResponse
	err      error
	over     chan struct{}
}

func (f *future) Error() error                          { <-f.over; return f.err }
func (f *future) Start() time.Time                      { return f.began }
func (f *future) Request() *raft.AppendEntriesRequest   { return f.request }
func (f *future) Response() *raft.AppendEntriesResponse { return f.response }
