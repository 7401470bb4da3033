// Package secure is the tls:// transport: TLS 1.3 from crypto/tls, on the handles of a TCP transport.
package secure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/stream"
	"github.com/goxio/goxio/internal/transport/tcp"
)

// A Network makes the connections under TLS.
type Network interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	Listen(ctx context.Context, network, address string) (net.Listener, error)
}

type wrapper struct {
	config *tls.Config
	under  transport.Transport
}

// New returns the transport. A nil network is the operating system's. Unless config says
// otherwise, a listener demands a client certificate from one of its authorities.
func New(config *tls.Config, network Network) transport.Transport {
	w := &wrapper{config: withDefaults(config), under: tcp.New()}
	if network != nil {
		w.under = stream.New(transport.TCP, network.DialContext, network.Listen)
	}
	return w
}

func (w *wrapper) Dial(ctx context.Context, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	if err := Check(w.config); err != nil {
		return nil, err
	}
	names := addr.ServerNames()
	if w.config.ServerName != "" {
		names = [2]string{w.config.ServerName}
	}
	h, err := w.dial(ctx, addr, names[0], log)
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName && names[1] != "" {
		return w.dial(ctx, addr, names[1], log)
	}
	return h, err
}

func (w *wrapper) dial(ctx context.Context, addr transport.Address, name string, log *trace.Log) (transport.Handle, error) {
	under, err := w.under.Dial(ctx, addr, log)
	if err != nil {
		return nil, err
	}
	config := w.config.Clone()
	config.ServerName = name
	h := newHandle(under, tls.Client, config)
	if err := h.shakeHands(ctx); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

func (w *wrapper) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	config, err := forListener(w.config)
	if err != nil {
		return nil, err
	}
	under, err := w.under.Listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	return listener{under, config}, nil
}

func (w *wrapper) Close() error { return w.under.Close() }

type listener struct {
	transport.Listener
	config *tls.Config
}

// Accept does not wait for the handshake, which so comes under the link's own deadline and limits.
func (l listener) Accept() (transport.Handle, error) {
	under, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	h := newHandle(under, tls.Server, l.config)
	ctx, cancel := context.WithCancel(context.Background())
	h.stopHandshake = cancel
	go h.shakeHands(ctx) //nolint:errcheck // the handle fails with it
	return h, nil
}

func (l listener) Addr() transport.Address { return asTLS(l.Listener.Addr()) }

func asTLS(addr transport.Address) transport.Address {
	addr.Scheme = transport.TLS
	return addr
}
