package main

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

const timeout = 10 * time.Second

// A transport is a raft.Transport whose addresses are URIs. RPCs are calls, and a snapshot is a stream.
type transport struct {
	endpoint  *xio.Endpoint
	listener  *xio.Listener
	rpcs      chan raft.RPC
	heartbeat atomic.Value
	mu        sync.Mutex
	sessions  map[route]*xio.Session
}

type route struct {
	to         raft.ServerAddress
	heartbeats bool // have a session of their own, so that they pass what waits for the disk
}

// newTransport listens on uris, of which the first is its address. Closing the endpoint ends it.
func newTransport(ctx context.Context, e *xio.Endpoint, uris ...string) (t *transport, err error) {
	t = &transport{endpoint: e, rpcs: make(chan raft.RPC), sessions: map[route]*xio.Session{}}
	t.listener, err = e.Listen(ctx, xio.Handler{Message: t.serve, Serial: true, Place: landOnHeap, Stream: t.serveSnapshot}, uris...)
	return t, err
}

func (t *transport) Consumer() <-chan raft.RPC                                  { return t.rpcs }
func (t *transport) SetHeartbeatHandler(handle func(raft.RPC))                  { t.heartbeat.Store(handle) }
func (t *transport) LocalAddr() raft.ServerAddress                              { return raft.ServerAddress(t.listener.Addrs()[0]) }
func (t *transport) EncodePeer(_ raft.ServerID, addr raft.ServerAddress) []byte { return []byte(addr) }
func (t *transport) DecodePeer(p []byte) raft.ServerAddress                     { return raft.ServerAddress(p) }

func isHeartbeat(command any) bool {
	a, ok := command.(*raft.AppendEntriesRequest)
	return ok && a.PrevLogEntry == 0 && len(a.Entries) == 0 && a.LeaderCommitIndex == 0
}

// deliver gives raft an RPC, and returns its answer.
func (t *transport) deliver(request []byte, data io.Reader, gone <-chan struct{}) ([]byte, error) {
	command, err := decodeCommand(request)
	if err != nil {
		return nil, err
	}
	answer := make(chan raft.RPCResponse, 1)
	rpc, queue := raft.RPC{Command: command, Reader: data, RespChan: answer}, t.rpcs
	if handle, _ := t.heartbeat.Load().(func(raft.RPC)); handle != nil && isHeartbeat(command) {
		handle(rpc)
		queue = nil
	}
	for ; ; queue = nil {
		select {
		case queue <- rpc:
		case a := <-answer:
			return encode(nil, a.Response), a.Error
		case <-gone:
			return nil, xio.ErrClosed
		}
	}
}

// Raft keeps the entries that it is given, so a large request lands on the heap in the first place.
func landOnHeap(_ *xio.Session, _ []byte, size int) *mempool.Buffer {
	return mempool.Wrap(make([]byte, size), nil)
}

func (t *transport) serve(r *xio.Request) {
	request := r.Bytes()
	if len(request) <= 16<<10 { // too small for landOnHeap
		request = bytes.Clone(request)
	}
	if response, err := t.deliver(request, nil, r.Session().Done()); err != nil {
		_ = r.Fail(err) // like Reply, it fails only if nobody is left to tell
	} else {
		_ = r.Reply(xio.Message{Data: xio.Plain(response)})
	}
}

func (t *transport) serveSnapshot(s *xio.Stream) {
	defer s.Close()
	if response, err := t.deliver(s.Header(), s, s.Done()); err != nil {
		s.Abort(err)
	} else {
		_, _ = s.Write(response)
	}
}

// session outlives link faults by itself, and is replaced when the peer restarts.
func (t *transport) session(r route) (s *xio.Session, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s = t.sessions[r]; s == nil || s.Err() != nil {
		s, err = t.endpoint.Open(xio.DialConfig{}, string(r.to))
		t.sessions[r] = s
	}
	return s, err
}

func unpack(reply *xio.Reply, err error, response any) error {
	if err != nil {
		return err
	}
	return decode(reply.Bytes(), response)
}

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// call blocks, unless it is given a callback.
func (t *transport) call(to raft.ServerAddress, request, response any, done func(error)) error {
	s, err := t.session(route{to, isHeartbeat(request)})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	p := scratch.Get().(*[]byte)
	*p = encode((*p)[:0], request)
	buffer := mempool.Wrap(*p, func() { scratch.Put(p) }) // goxio would copy a plain slice
	defer buffer.Release()
	m := xio.Message{Data: []xio.Segment{buffer.Segment()}}
	if done != nil {
		err := s.Start(ctx, m, xio.Op{OnReply: func(r *xio.Reply, err error) { cancel(); done(unpack(r, err, response)) }})
		if err != nil {
			cancel()
		}
		return err
	}
	defer cancel()
	reply, err := s.Call(ctx, m)
	defer reply.Release()
	return unpack(reply, err, response)
}

func (t *transport) AppendEntries(_ raft.ServerID, to raft.ServerAddress, q *raft.AppendEntriesRequest, r *raft.AppendEntriesResponse) error {
	return t.call(to, q, r, nil)
}

func (t *transport) RequestVote(_ raft.ServerID, to raft.ServerAddress, q *raft.RequestVoteRequest, r *raft.RequestVoteResponse) error {
	return t.call(to, q, r, nil)
}

func (t *transport) RequestPreVote(_ raft.ServerID, to raft.ServerAddress, q *raft.RequestPreVoteRequest, r *raft.RequestPreVoteResponse) error {
	return t.call(to, q, r, nil)
}

func (t *transport) TimeoutNow(_ raft.ServerID, to raft.ServerAddress, q *raft.TimeoutNowRequest, r *raft.TimeoutNowResponse) error {
	return t.call(to, q, r, nil)
}

func (t *transport) InstallSnapshot(_ raft.ServerID, to raft.ServerAddress, q *raft.InstallSnapshotRequest, r *raft.InstallSnapshotResponse, data io.Reader) error {
	session, err := t.session(route{to: to})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout*time.Duration(1+q.Size>>20))
	defer cancel()
	s, err := session.OpenStream(ctx, encode(nil, q))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { s.Abort(ctx.Err()) }) // also on return, so a part never passes for the whole
	if _, err = s.ReadFrom(data); err != nil {
		return err
	}
	_ = s.CloseWrite() // the read reports what went wrong
	answer, err := io.ReadAll(io.LimitReader(s, 1<<20))
	return cmp.Or(err, decode(answer, r))
}

// A pipeline overlaps full batches. After a smaller one it drains, while the next batch gathers.
type pipeline struct {
	t      *transport
	to     raft.ServerAddress
	flying []*future
	done   chan raft.AppendFuture
}

const fullBatch, pipelineDepth = 64, 8 // the first is raft's default for MaxAppendEntries

func (t *transport) AppendEntriesPipeline(_ raft.ServerID, to raft.ServerAddress) (raft.AppendPipeline, error) {
	return &pipeline{t: t, to: to, done: make(chan raft.AppendFuture, 256)}, nil
}

func (p *pipeline) Consumer() <-chan raft.AppendFuture { return p.done }
func (p *pipeline) Close() error                       { return nil }

func (p *pipeline) AppendEntries(q *raft.AppendEntriesRequest, r *raft.AppendEntriesResponse) (raft.AppendFuture, error) {
	if len(p.done)+pipelineDepth > cap(p.done) { // a callback must never block
		return nil, raft.ErrPipelineShutdown
	}
	f := &future{began: time.Now(), request: q, response: r, over: make(chan struct{})}
	finish := func(err error) { f.err = err; close(f.over); p.done <- f }
	if len(q.Entries) <= 1 && len(p.flying) == 0 { // a lone caller reads its own reply, which is quickest
		finish(p.t.call(p.to, q, r, nil))
		return f, nil
	}
	if err := p.t.call(p.to, q, r, finish); err != nil {
		return nil, err
	}
	for p.flying = append(p.flying, f); len(p.flying) == pipelineDepth || len(p.flying) > 0 && len(q.Entries) < fullBatch; {
		<-p.flying[0].over
		p.flying = p.flying[1:]
	}
	runtime.Gosched() // the writers that this has served may join the next batch
	return f, nil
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
