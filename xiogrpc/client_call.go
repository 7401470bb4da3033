package xiogrpc

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"

	"github.com/goxio/goxio/xio"
)

// A clientCall is what unary and streaming calls have in common.
type clientCall struct {
	client  *Client
	method  string
	options []grpc.CallOption
	session *xio.Session // once it is known
	tracker *tracker

	opening              opening
	codec                codec
	credentials          credentials.PerRPCCredentials
	maxRecv, maxSend     int
	failFast, repeatable bool
}

func (c *clientCall) init(client *Client, method string, options []grpc.CallOption) {
	c.client, c.method, c.options, c.codec, c.maxRecv, c.maxSend = client, method, options, client.codec, defaultMaxRecv, defaultMaxSend
}

// begin is followed by finish, also if it fails.
func (c *clientCall) begin(ctx context.Context, desc *grpc.StreamDesc) (context.Context, error) {
	err := c.apply(ctx)
	if handlers := c.client.conns.handlers; len(handlers) > 0 {
		ctx, c.tracker = track(ctx, handlers, true, stats.RPCTagInfo{FullMethodName: c.method, FailFast: c.failFast})
		c.tracker.tell(&stats.Begin{
			Client: true, BeginTime: c.tracker.began, FailFast: c.failFast, IsClientStream: desc.ClientStreams, IsServerStream: desc.ServerStreams,
		})
	}
	if err != nil {
		return ctx, notSent(err)
	}
	if md, ok := metadata.FromOutgoingContext(ctx); c.opening.md == nil { // only now, as stats handlers add to it
		c.opening.md = md
	} else if ok {
		c.opening.md = metadata.Join(c.opening.md, md)
	}
	return ctx, nil
}

// opened tells stats handlers where the call went.
func (c *clientCall) opened() {
	if c.tracker == nil {
		return
	}
	header := &stats.OutHeader{Client: true, FullMethod: c.method, Header: c.opening.md.Copy(), RemoteAddr: addr{}, LocalAddr: addr{}}
	if c.session != nil {
		to := c.client.conns.get(c.session).peer
		header.RemoteAddr, header.LocalAddr = to.Addr, to.LocalAddr
	}
	c.tracker.tell(header)
}

func (c *clientCall) finish(end *ending, err error) {
	c.report(end.header, end.trailer, err)
	c.tracker.end(end.trailer, err)
}

var unaryDesc grpc.StreamDesc

func (c *Client) invoke(ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, options ...grpc.CallOption) error {
	var end ending
	var call clientCall
	call.init(c, method, options)
	ctx, err := call.begin(ctx, &unaryDesc)
	if err == nil {
		end, err = call.exchange(ctx, request, reply)
	}
	call.finish(&end, err)
	return err
}

// exchange makes a unary call one xio call.
func (c *clientCall) exchange(ctx context.Context, request, reply any) (ending, error) {
	b := newBuffer()
	defer b.free()
	b.bytes = append(b.bytes, c.method...)
	size, err := c.codec.encode(b, request, c.maxSend)
	if err != nil {
		return ending{}, notSent(err)
	}
	end := len(b.bytes)
	if c.opening.codec != "" || len(c.opening.md) > 0 {
		if b.bytes = c.opening.append(b.bytes); len(b.bytes)-end > maxBlock {
			return ending{}, notSent(errLargeBlock)
		}
	}
	answer, err := c.client.servers.CallWith(ctx, b.message(len(c.method), end), xio.Op{FailFast: c.failFast, Repeatable: c.repeatable})
	if err == nil {
		defer answer.Release()
		c.session = answer.Session()
	}
	if !errors.Is(err, xio.ErrNotSent) { // only now is the server known
		c.opened()
		c.tracker.sent(request, size)
	}
	if err != nil {
		return ending{}, transportFailure(ctx, err)
	}
	return c.readAnswer(answer.Data, reply)
}

func (c *clientCall) readAnswer(data []xio.Segment, reply any) (end ending, err error) {
	if len(data) > 1 {
		end, err = parseEnding(data[1].Bytes)
	}
	if err != nil || len(data) == 0 {
		return ending{}, unknown(errMalformed)
	}
	c.tracker.header(end.header)
	defer c.tracker.trailer(end.trailer)
	if end.status != nil {
		return end, end.status.Err()
	}
	if err := c.codec.decode(data[0].Bytes, reply, c.maxRecv); err != nil {
		return end, unknown(err)
	}
	c.tracker.received(reply, len(data[0].Bytes))
	return end, nil
}
