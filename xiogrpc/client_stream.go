package xiogrpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
)

var (
	errStreamFailFast = status.Error(codes.Unimplemented, "xiogrpc: a streaming call cannot have WaitForReady(false)")
	errSendClosed     = status.Error(codes.Internal, "xiogrpc: SendMsg after CloseSend")
	errNotOneReply    = status.Error(codes.Internal, "xiogrpc: the server did not send exactly one message")
)

// A clientStream implements grpc.ClientStream. One goroutine may send while another receives.
type clientStream struct {
	clientCall
	desc   *grpc.StreamDesc
	ctx    context.Context
	cancel context.CancelFunc
	stream *xio.Stream

	sendClosed bool // the sender's

	firstFrame sync.Once
	frames     frameReader
	answered   bool // the receiver's

	mu    sync.Mutex
	end   ending
	err   error // io.EOF after OK
	ended sync.Once
}

func (c *Client) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &clientStream{desc: desc}
	s.init(c, method, options)
	ctx, err := s.begin(ctx, desc)
	if err == nil {
		err = s.open(ctx)
	}
	if err != nil {
		s.finish(&s.end, err)
		return nil, err
	}
	return s, nil
}

func (s *clientStream) open(ctx context.Context) (err error) {
	if s.failFast {
		return notSent(errStreamFailFast)
	}
	for s.stream == nil {
		if s.session, err = s.client.servers.Session(ctx); err != nil {
			return transportFailure(ctx, err)
		}
		s.stream, err = s.session.OpenStream(ctx, []byte(s.method))
		if err != nil && (ctx.Err() != nil || !leaving(s.session)) {
			return transportFailure(ctx, err)
		}
	}
	if deadline, ok := ctx.Deadline(); ok {
		s.opening.timeout = max(time.Until(deadline), 1)
	}
	b := newFrame(frameOpening)
	defer b.free()
	if b.bytes = s.opening.append(b.bytes); b.size() > maxBlock {
		s.stream.Abort(errLargeBlock)
		return notSent(errLargeBlock)
	}
	to := s.client.conns.get(s.session).peer
	s.ctx, s.cancel = context.WithCancel(peer.NewContext(ctx, &to))
	s.frames = frameReader{from: s.stream, maxMessage: s.maxRecv}
	s.opened()
	context.AfterFunc(s.ctx, func() { _ = s.fail(s.ctx.Err()) })
	_ = b.writeFrame(s.stream) // RecvMsg will tell why
	return nil
}

// leaving reports whether the client has passed the session over, or soon will.
func leaving(s *xio.Session) bool {
	select {
	case <-s.Done():
	case <-s.Draining():
	default:
		return false
	}
	return true
}

// conclude gives the call its outcome, unless it has one, and returns that.
func (s *clientStream) conclude(trailer metadata.MD, err error) error {
	s.ended.Do(func() {
		s.mu.Lock()
		s.end.trailer, s.err = trailer, err
		end := s.end
		s.mu.Unlock()
		if err == io.EOF { //nolint:errorlint // it is never wrapped
			err = nil
			_ = s.stream.Close() // it never fails
		} else {
			s.stream.Abort(err)
		}
		s.finish(&end, err)
		s.cancel()
	})
	return s.err
}

// fail is conclude for what went wrong at this end, or on the way.
func (s *clientStream) fail(err error) error {
	if _, own := status.FromError(err); own {
		return s.conclude(nil, unknown(err))
	}
	return s.conclude(nil, transportFailure(s.ctx, err))
}

// over returns the call's outcome if it has one. Nothing more is sent or received once ctx has ended.
func (s *clientStream) over() error {
	if err := s.ctx.Err(); err != nil {
		return s.fail(err)
	}
	return nil
}

func (s *clientStream) Context() context.Context { return s.ctx }

func (s *clientStream) SendMsg(m any) error {
	if s.sendClosed {
		_ = s.fail(errSendClosed)
		return errSendClosed
	}
	b := newFrame(frameMessage)
	defer b.free()
	size, err := s.codec.encode(b, m, s.maxSend)
	if err != nil {
		_ = s.fail(err)
		return unknown(err)
	}
	sent := s.over() == nil && b.writeFrame(s.stream) == nil
	if sent {
		s.tracker.sent(m, size)
	}
	if !s.desc.ClientStreams {
		return s.CloseSend() // generated code goes on to RecvMsg only after nil
	}
	if !sent {
		return io.EOF
	}
	return nil
}

func (s *clientStream) CloseSend() error {
	if !s.sendClosed && s.over() == nil {
		_ = s.stream.CloseWrite() // RecvMsg will tell why
	}
	s.sendClosed = true
	return nil
}

// read returns the contents of the next frame, if that is of the kind wanted. Otherwise the call has ended.
func (s *clientStream) read(want frameKind) (*buffer, error) {
	if err := s.over(); err != nil {
		return nil, err
	}
	kind, b, err := s.frames.next()
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, s.fail(err)
	}
	if kind == want {
		return b, nil
	}
	defer b.free()
	end, err := parseEnding(b.bytes)
	if err != nil || kind != frameEnding {
		return nil, s.fail(errBadFrame)
	}
	s.tracker.trailer(end.trailer)
	switch {
	case end.status != nil:
		err = end.status.Err()
	case !s.desc.ServerStreams && (want == frameHeader || !s.answered):
		err = unknown(errNotOneReply)
	default:
		err = io.EOF
	}
	return nil, s.conclude(end.trailer, err)
}

func (s *clientStream) readHeader() {
	b, err := s.read(frameHeader)
	if err != nil {
		return
	}
	defer b.free()
	p := newParser(b.bytes)
	header := p.md()
	if p.err != nil {
		_ = s.fail(errMalformed)
		return
	}
	if header == nil {
		header = metadata.MD{} // nil says that the call ended without one
	}
	s.tracker.header(header)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end.header = header
}

func (s *clientStream) Header() (metadata.MD, error) {
	s.firstFrame.Do(s.readHeader)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.end.header == nil {
		return nil, nil // RecvMsg will tell why
	}
	return s.end.header.Copy(), nil
}

func (s *clientStream) Trailer() metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end.trailer.Copy()
}

func (s *clientStream) RecvMsg(m any) error {
	s.firstFrame.Do(s.readHeader)
	b, err := s.read(frameMessage)
	if err != nil {
		return err
	}
	size, err := len(b.bytes), s.codec.decode(b.bytes, m, s.maxRecv)
	if b.free(); err != nil {
		return s.fail(err)
	}
	s.tracker.received(m, size)
	if s.answered = true; s.desc.ServerStreams {
		return nil
	}
	// Nobody will call again for the status.
	if b, err = s.read(frameMessage); err == nil {
		b.free()
		return s.fail(errNotOneReply)
	}
	if err == io.EOF { //nolint:errorlint // it is never wrapped
		return nil
	}
	return err
}
