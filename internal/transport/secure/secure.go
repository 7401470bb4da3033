// Package secure is the tls:// transport: TLS 1.3 from crypto/tls, over any stream network.
package secure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/stream"
)

// A Network makes the connections under TLS.
type Network interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	Listen(ctx context.Context, network, address string) (net.Listener, error)
}

type system struct {
	net.Dialer
	net.ListenConfig
}

type wrapper struct {
	transport.Transport
	config *tls.Config
	under  Network
}

var errNoConfig = errors.New("tls:// needs certificates: set Config.TLS")

// New returns the transport. A nil network is the operating system's. Unless config says
// otherwise, a listener demands a client certificate from one of its authorities.
func New(config *tls.Config, under Network) transport.Transport {
	if under == nil {
		under = new(system)
	}
	if config = config.Clone(); config != nil {
		config.MinVersion = tls.VersionTLS13
		config.DynamicRecordSizingDisabled = true
		if config.ClientAuth == tls.NoClientCert {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
		if config.ClientCAs == nil {
			config.ClientCAs = config.RootCAs
		}
	}
	w := &wrapper{config: config, under: under}
	w.Transport = stream.New(transport.TLS, nil, w.listen)
	return w
}

func (w *wrapper) Dial(ctx context.Context, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	as := func(name string) (transport.Handle, error) {
		dial := func(ctx context.Context, network, address string) (net.Conn, error) {
			return w.dial(ctx, network, address, name)
		}
		return stream.New(transport.TLS, dial, nil).Dial(ctx, addr, log)
	}
	names := addr.ServerNames()
	handle, err := as(names[0])
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName && names[1] != "" && w.config.ServerName == "" {
		return as(names[1])
	}
	return handle, err
}

func (w *wrapper) dial(ctx context.Context, network, address, name string) (net.Conn, error) {
	if w.config == nil {
		return nil, errNoConfig
	}
	config := w.config
	if config.ServerName == "" {
		config = config.Clone()
		config.ServerName = name
	}
	raw, err := w.under.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return conn, nil
}

// listen leaves each handshake to the link's first read, under the link's own deadline and limits.
func (w *wrapper) listen(ctx context.Context, network, address string) (net.Listener, error) {
	switch c := w.config; {
	case c == nil:
		return nil, errNoConfig
	case c.GetConfigForClient != nil:
	case len(c.Certificates) == 0 && c.GetCertificate == nil:
		return nil, errors.New("a tls:// listener needs a certificate in Config.TLS")
	case c.ClientAuth >= tls.VerifyClientCertIfGiven && c.ClientCAs == nil:
		// The system's authorities would admit anybody with a public certificate.
		return nil, errors.New("a tls:// listener needs the authorities of its clients: set RootCAs or ClientCAs in Config.TLS")
	}
	ln, err := w.under.Listen(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return tls.NewListener(ln, w.config), nil
}
