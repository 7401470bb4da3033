package xiogrpc

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/goxio/goxio/xio"
)

// ClientConfig configures a Client. The zero value is usable.
type ClientConfig struct {
	xio.ClientConfig
	// CallOptions come before each call's own. Size limits and credentials go here.
	CallOptions []grpc.CallOption
	// The first interceptor is the outermost. Their *grpc.ClientConn is nil.
	UnaryInterceptors  []grpc.UnaryClientInterceptor
	StreamInterceptors []grpc.StreamClientInterceptor
	StatsHandlers      []stats.Handler
}

// A Client takes the place of a *grpc.ClientConn. It chooses among its servers as an xio.Client does.
type Client struct {
	servers   *xio.Client
	options   []grpc.CallOption
	codec     codec
	conns     conns
	encrypted bool   // whichever server a call goes to
	authority string // for credentials
	unary     grpc.UnaryInvoker
	stream    grpc.Streamer
}

var _ grpc.ClientConnInterface = (*Client)(nil)

// NewClient returns a client of the servers that have these URIs, one each. It does not wait for them.
func NewClient(endpoint *xio.Endpoint, cfg ClientConfig, uris ...string) (c *Client, err error) {
	c = &Client{options: slices.Clone(cfg.CallOptions), conns: conns{handlers: slices.Clone(cfg.StatsHandlers), client: true}}
	if c.codec, err = findCodec(""); err != nil {
		return nil, err
	}
	if c.servers, err = endpoint.NewClient(cfg.ClientConfig, uris...); err != nil {
		return nil, err
	}
	c.encrypted = !cfg.Dial.TrustedFabric && !slices.ContainsFunc(uris, func(uri string) bool { return !strings.HasPrefix(uri, "tls://") })
	_, c.authority, _ = strings.Cut(uris[0], "://")
	c.unary, c.stream = c.invoke, c.newStream
	for _, intercept := range slices.Backward(cfg.UnaryInterceptors) {
		next := c.unary
		c.unary = func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, options ...grpc.CallOption) error {
			return intercept(ctx, method, request, reply, cc, next, options...)
		}
	}
	for _, intercept := range slices.Backward(cfg.StreamInterceptors) {
		next := c.stream
		c.stream = func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
			return intercept(ctx, desc, cc, method, next, options...)
		}
	}
	return c, nil
}

// Invoke makes a unary call.
func (c *Client) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return c.unary(ctx, method, request, reply, nil, c.withDefaults(options)...)
}

// NewStream begins a streaming call. As in gRPC, it lasts until RecvMsg fails or ctx ends.
func (c *Client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.stream(ctx, desc, nil, method, c.withDefaults(options)...)
}

func (c *Client) withDefaults(options []grpc.CallOption) []grpc.CallOption {
	if len(c.options) == 0 {
		return options
	}
	return slices.Concat(c.options, options)
}

// Close takes no new calls, and lets those in flight finish. When ctx ends, it aborts them.
func (c *Client) Close(ctx context.Context) error { return c.servers.Close(ctx) }
