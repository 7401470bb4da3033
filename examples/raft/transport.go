package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/goxio/goxio/xio"
)

const timeout = 10 * time.Second

// A transport is a raft.Transport whose addresses are URIs. RPCs are calls, and a snapshot is a stream.
type transport struct {
	endpoint  *xio.Endpoint
	listener  *xio.Listener
	rpcs      chan raft.RPC
	replies   chan func()
	heartbeat atomic.Pointer[func(raft.RPC)]

	mu       sync.Mutex
	sessions map[raft.ServerAddress]*xio.Session
}

// newTransport listens on uris, of which the first is its address. Closing the endpoint ends it.
func newTransport(ctx context.Context, e *xio.Endpoint, uris ...string) (t *transport, err error) {
	t = &transport{endpoint: e, rpcs: make(chan raft.RPC, 256), replies: make(chan func()), sessions: map[raft.ServerAddress]*xio.Session{}}
	t.listener, err = e.Listen(ctx, xio.Handler{Message: t.serve, Inline: true, Stream: t.serveSnapshot}, uris...)
	return t, err
}

func (t *transport) Consumer() <-chan raft.RPC                                  { return t.rpcs }
func (t *transport) LocalAddr() raft.ServerAddress                              { return raft.ServerAddress(t.listener.Addrs()[0]) }
func (t *transport) EncodePeer(_ raft.ServerID, addr raft.ServerAddress) []byte { return []byte(addr) }
func (t *transport) DecodePeer(p []byte) raft.ServerAddress                     { return raft.ServerAddress(p) }

func (t *transport) SetHeartbeatHandler(handle func(raft.RPC)) { t.heartbeat.Store(&handle) }

// deliver does not block. A heartbeat passes the RPCs that wait for the disk.
func (t *transport) deliver(command any, data io.Reader) <-chan raft.RPCResponse {
	answer := make(chan raft.RPCResponse, 1)
	rpc := raft.RPC{Command: command, Reader: data, RespChan: answer}
	a, _ := command.(*raft.AppendEntriesRequest)
	if handle := t.heartbeat.Load(); handle != nil && a != nil && a.PrevLogEntry == 0 && len(a.Entries) == 0 && a.LeaderCommitIndex == 0 {
		go (*handle)(rpc)
		return answer
	}
	select {
	case t.rpcs <- rpc:
	default:
		rpc.Respond(nil, errors.New("raft is too far behind"))
	}
	return answer
}

// serve runs inline, so raft gets a pipeline's requests in order.
func (t *transport) serve(r *xio.Request) {
	command, err := decodeCommand(bytes.Clone(r.Bytes()))
	if err != nil {
		_ = r.Fail(err) // like Reply, it fails only if nobody is left to tell
		return
	}
	r.Retain()
	answer := t.deliver(command, nil)
	reply := func() {
		defer r.Release()
		if response, err := await(answer, r.Session().Done()); err != nil {
			_ = r.Fail(err)
		} else {
			_ = r.Reply(xio.Message{Data: xio.Plain(encode(nil, response))})
		}
	}
	select {
	case t.replies <- reply:
	default:
		go t.replier(reply)
	}
}

// replier stays for a while, as a new goroutine would have to grow its stack for each reply.
func (t *transport) replier(reply func()) {
	for idle := time.NewTicker(time.Second); ; {
		reply()
		select {
		case reply = <-t.replies:
		case <-idle.C:
			return
		}
	}
}

func (t *transport) serveSnapshot(s *xio.Stream) {
	defer s.Close()
	var request raft.InstallSnapshotRequest
	if err := decode(s.Header(), &request); err != nil {
		s.Abort(err)
	} else if response, err := await(t.deliver(&request, s), s.Done()); err != nil {
		s.Abort(err)
	} else {
		_, _ = s.Write(encode(nil, response))
	}
}

func await(answer <-chan raft.RPCResponse, gone <-chan struct{}) (any, error) {
	select {
	case a := <-answer:
		return a.Response, a.Error
	case <-gone:
		return nil, xio.ErrClosed
	}
}

// session outlives link faults by itself, and is replaced when the peer restarts.
func (t *transport) session(target raft.ServerAddress) (s *xio.Session, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s = t.sessions[target]; s == nil || s.Err() != nil {
		s, err = t.endpoint.Open(xio.DialConfig{}, string(target))
		t.sessions[target] = s
	}
	return s, err
}

// start calls done, which must not block, unless it fails. It leaves request free for reuse.
func (t *transport) start(ctx context.Context, target raft.ServerAddress, request []byte, response any, done func(error)) error {
	s, err := t.session(target)
	if err != nil {
		return err
	}
	return s.Start(ctx, xio.Message{Data: xio.Plain(request)}, xio.Op{OnReply: func(r *xio.Reply, err error) {
		if err == nil {
			err = decode(r.Bytes(), response)
		}
		done(err)
	}})
}

func (t *transport) call(target raft.ServerAddress, request, response any) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	done := make(chan error, 1)
	if err := t.start(ctx, target, encode(nil, request), response, func(err error) { done <- err }); err != nil {
		return err
	}
	return <-done
}

func (t *transport) AppendEntries(_ raft.ServerID, to raft.ServerAddress, q *raft.AppendEntriesRequest, r *raft.AppendEntriesResponse) error {
	return t.call(to, q, r)
}

func (t *transport) RequestVote(_ raft.ServerID, to raft.ServerAddress, q *raft.RequestVoteRequest, r *raft.RequestVoteResponse) error {
	return t.call(to, q, r)
}

func (t *transport) RequestPreVote(_ raft.ServerID, to raft.ServerAddress, q *raft.RequestPreVoteRequest, r *raft.RequestPreVoteResponse) error {
	return t.call(to, q, r)
}

func (t *transport) TimeoutNow(_ raft.ServerID, to raft.ServerAddress, q *raft.TimeoutNowRequest, r *raft.TimeoutNowResponse) error {
	return t.call(to, q, r)
}

func (t *transport) InstallSnapshot(_ raft.ServerID, to raft.ServerAddress, q *raft.InstallSnapshotRequest, r *raft.InstallSnapshotResponse, data io.Reader) error {
	session, err := t.session(to)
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
