package xiogrpc

import (
	"context"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
)

var errNotOneRequest = status.Error(codes.Internal, "xiogrpc: the client did not send exactly one message")

// A serverStream implements grpc.ServerStream. One goroutine may send while another receives.
type serverStream struct {
	serverCall
	stream *xio.Stream
	ctx    context.Context

	frames frameReader
	asked  bool // the receiver's: a message has arrived

	writing sync.Mutex // keeps the header first, and the ending last
	ended   sync.Once
	outcome error
}

// A transportStream is a serverStream as grpc.SetTrailer wants it, with a result.
type transportStream struct{ *serverStream }

func (t transportStream) SetTrailer(md metadata.MD) error { return t.serverCall.SetTrailer(md) }

func (s *Server) serveStream(stream *xio.Stream) {
	defer stream.Abort(status.Error(codes.Internal, "xiogrpc: the call ended without a status")) // nothing, after Close
	m := s.find(stream.Header())
	c := &serverStream{serverCall: serverCall{server: s, method: m}, stream: stream, frames: frameReader{from: stream, maxMessage: s.maxRecv}}
	o, ok := c.readOpening()
	if !ok {
		return
	}
	from := s.conns.get(stream.Session())
	ctx, cancel := context.WithCancel(from.ctx)
	defer cancel()
	if o.timeout > 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, o.timeout)
		defer stop()
	}
	go func() {
		select {
		case <-stream.Done():
			cancel()
		case <-ctx.Done():
			stream.Abort(ctx.Err())
		}
	}()
	var err error
	if c.ctx, err = c.begin(grpc.NewContextWithServerTransportStream(ctx, transportStream{c}), from, &o); err == nil {
		err = c.run()
	}
	c.tracker.end(nil, c.conclude(err))
}

func (c *serverStream) readOpening() (o opening, ok bool) {
	kind, b, err := c.frames.next()
	if err != nil {
		return o, false
	}
	defer b.free()
	o, err = parseOpening(b.bytes)
	return o, err == nil && kind == frameOpening
}

// run also serves unary methods, which proxies and other generic clients call as streams.
func (c *serverStream) run() error {
	m := c.method
	if m.unary == nil {
		info := m.StreamServerInfo
		return c.server.stream(m.service, c, &info, m.stream)
	}
	reply, err := m.unary(m.service, c.ctx, c.RecvMsg, c.server.unary)
	if err != nil {
		return err
	}
	return c.SendMsg(reply)
}

// conclude sends the call's status, unless it has one, and returns that.
func (c *serverStream) conclude(err error) error {
	c.ended.Do(func() {
		c.writing.Lock()
		defer c.writing.Unlock()
		end, sent := c.seal()
		if !sent && end.header != nil {
			if failed := c.writeHeader(end.header); err == nil {
				err = failed
			}
		}
		end.header, end.status = nil, statusOf(err)
		b := newFrame(frameEnding)
		defer b.free()
		b.appendEnding(&end)
		if failed := c.write(b); failed == nil {
			c.tracker.trailer(end.trailer)
		} else if err == nil {
			end.status = statusOf(failed)
		}
		c.outcome = end.status.Err()
		_ = c.stream.Close() // it never fails
	})
	return c.outcome
}

// fail ends the call as gRPC does, even if the handler goes on.
func (c *serverStream) fail(err error) error {
	_ = c.conclude(err)
	return err
}

// broken gives an error of the stream its status.
func (c *serverStream) broken(err error) error {
	if ended := c.ctx.Err(); ended != nil {
		return status.FromContextError(ended).Err()
	}
	if _, own := status.FromError(err); own {
		return err
	}
	return status.Error(codes.Canceled, err.Error())
}

func (c *serverStream) write(b *buffer) error {
	if err := b.writeFrame(c.stream); err != nil {
		return c.broken(err)
	}
	return nil
}

func (c *serverStream) writeHeader(md metadata.MD) error {
	b := newFrame(frameHeader)
	defer b.free()
	if b.bytes = appendMD(b.bytes, md); b.size() > maxBlock {
		return errLargeBlock
	}
	c.tracker.header(md)
	return c.write(b)
}

func (c *serverStream) Context() context.Context  { return c.ctx }
func (c *serverStream) SetTrailer(md metadata.MD) { _ = c.serverCall.SetTrailer(md) }

func (c *serverStream) SendHeader(md metadata.MD) error {
	c.writing.Lock()
	if err := c.addHeader(md, true); err != nil {
		c.writing.Unlock()
		return err
	}
	end, _ := c.seal()
	err := c.writeHeader(end.header)
	if c.writing.Unlock(); err != nil {
		return c.fail(err)
	}
	return nil
}

func (c *serverStream) SendMsg(m any) error {
	if err := c.send(m); err != nil {
		return c.fail(err)
	}
	return nil
}

func (c *serverStream) send(m any) error {
	b := newFrame(frameMessage)
	defer b.free()
	size, err := c.codec.encode(b, m, c.server.maxSend)
	if err != nil {
		return err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if end, sent := c.seal(); !sent {
		if err := c.writeHeader(end.header); err != nil {
			return err
		}
	}
	if err = c.write(b); err == nil {
		c.tracker.sent(m, size)
	}
	return err
}

// read returns the next message, or io.EOF.
func (c *serverStream) read() (*buffer, error) {
	kind, b, err := c.frames.next()
	switch {
	case err == io.EOF: //nolint:errorlint // it is never wrapped
		return nil, io.EOF
	case err != nil:
		return nil, c.fail(c.broken(err))
	case kind != frameMessage:
		b.free()
		return nil, c.fail(errBadFrame)
	}
	return b, nil
}

func (c *serverStream) RecvMsg(m any) error {
	single := !c.method.IsClientStream
	b, err := c.read()
	if err == io.EOF && single && !c.asked { //nolint:errorlint // it is never wrapped
		return c.fail(errNotOneRequest)
	} else if err != nil {
		return err
	}
	size, err := len(b.bytes), c.codec.decode(b.bytes, m, c.server.maxRecv)
	if b.free(); err != nil {
		return c.fail(err)
	}
	c.tracker.received(m, size)
	if c.asked = true; !single {
		return nil
	}
	if b, err = c.read(); err == nil {
		b.free()
		return c.fail(errNotOneRequest)
	} else if err != io.EOF { //nolint:errorlint // it is never wrapped
		return err
	}
	return nil
}
