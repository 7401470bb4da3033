package xiogrpc

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
)

var (
	errHeaderSent = status.Error(codes.Internal, "xiogrpc: the header was already sent")
	errNotUnary   = status.Error(codes.Unimplemented, "xiogrpc: a unary call to a streaming method")
)

// A serverCall is what unary and streaming calls have in common.
type serverCall struct {
	server  *Server
	method  *method
	codec   *codec
	tracker *tracker

	mu         sync.Mutex
	end        ending
	headerSent bool
}

// begin returns the handler's context, also with an error. ctx has the values of from.
func (c *serverCall) begin(ctx context.Context, from *conn, o *opening) (_ context.Context, err error) {
	if c.codec = &c.server.codec; o.codec != "" {
		c.codec = new(codec)
		*c.codec, err = findCodec(o.codec)
	}
	if o.md != nil || o.codec != "" {
		if o.md == nil {
			o.md = metadata.MD{}
		}
		if o.md[contentType] = []string{grpcType}; o.codec != "" {
			o.md[contentType][0] += "+" + o.codec
		}
		ctx = metadata.NewIncomingContext(ctx, o.md)
	}
	if handlers, m := c.server.conns.handlers, c.method; len(handlers) > 0 {
		md, _ := metadata.FromIncomingContext(ctx)
		ctx, c.tracker = track(ctx, handlers, false, stats.RPCTagInfo{FullMethodName: m.FullMethod})
		c.tracker.tell(&stats.InHeader{FullMethod: m.FullMethod, Header: md, RemoteAddr: from.peer.Addr, LocalAddr: from.peer.LocalAddr})
		c.tracker.tell(&stats.Begin{BeginTime: c.tracker.began, IsClientStream: m.IsClientStream, IsServerStream: m.IsServerStream})
	}
	return ctx, err
}

func (c *serverCall) Method() string { return c.method.FullMethod }

func (c *serverCall) SetHeader(md metadata.MD) error { return c.addHeader(md, false) }

func (c *serverCall) addHeader(md metadata.MD, last bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.headerSent && (last || len(md) > 0) {
		return errHeaderSent
	}
	if len(md) > 0 {
		c.end.header = metadata.Join(c.end.header, md)
	}
	c.headerSent = c.headerSent || last
	return nil
}

func (c *serverCall) SetTrailer(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end.trailer = metadata.Join(c.end.trailer, md)
	return nil
}

// seal returns what the handler has set, and whether the header had been sent.
func (c *serverCall) seal() (end ending, sent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sent, c.headerSent = c.headerSent, true
	return c.end, sent
}

// appendEnding replaces one that the client would refuse.
func (b *buffer) appendEnding(end *ending) {
	start := len(b.bytes)
	if b.bytes = end.append(b.bytes); len(b.bytes)-start > maxBlock {
		*end = ending{status: statusOf(errLargeBlock)}
		b.bytes = end.append(b.bytes[:start])
	}
}

// A unaryCall implements grpc.ServerTransportStream.
type unaryCall struct {
	serverCall
	ctx     callContext
	payload []byte
}

// SendHeader only fixes the header, which travels with the reply.
func (c *unaryCall) SendHeader(md metadata.MD) error { return c.addHeader(md, true) }

func (c *unaryCall) decode(m any) error {
	err := c.codec.decode(c.payload, m, c.server.maxRecv)
	if err == nil {
		c.tracker.received(m, len(c.payload))
	}
	return err
}

func (s *Server) serveCall(r *xio.Request) {
	var o opening
	var err error
	if len(r.Data) > 1 {
		o, err = parseOpening(r.Data[1].Bytes)
	}
	if err != nil || len(r.Data) == 0 || !r.IsCall() {
		_ = r.Fail(errMalformed) // it fails only if nobody waits
		return
	}
	from, m := s.conns.get(r.Session()), s.find(r.Header)
	c := &unaryCall{serverCall: serverCall{server: s, method: m}, ctx: callContext{values: from.ctx, request: r}, payload: r.Data[0].Bytes}
	defer c.ctx.release()
	ctx, err := c.begin(grpc.NewContextWithServerTransportStream(&c.ctx, c), from, &o)
	var reply any
	switch {
	case err != nil:
	case m.unary == nil:
		err = errNotUnary
	default:
		reply, err = m.unary(m.service, ctx, c.decode, s.unary)
	}
	c.answer(r, reply, err)
}

func (c *unaryCall) answer(r *xio.Request, reply any, err error) {
	b, size := newBuffer(), 0
	defer b.free()
	if err == nil {
		size, err = c.codec.encode(b, reply, c.server.maxSend)
	}
	end, _ := c.seal()
	if end.status = statusOf(err); err != nil || end.header != nil || end.trailer != nil {
		b.appendEnding(&end)
	}
	err = r.Reply(b.message(0, size)) // if it is too large, the caller is told
	if t := c.tracker; t != nil {
		if err == nil {
			if t.header(end.header); end.status == nil {
				t.sent(reply, size)
			}
			t.trailer(end.trailer)
		} else if end.status == nil {
			end.status = status.Convert(transportFailure(&c.ctx, err))
		}
		t.end(nil, end.status.Err())
	}
}
