package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

// credentials are the flags for tls://, on which both ends prove who they are.
type credentials struct {
	Cert string `and:"tls" placeholder:"FILE" help:"For tls://: this end's certificate chain, in PEM."`
	Key  string `and:"tls" placeholder:"FILE" help:"For tls://: its private key."`
	CA   string `and:"tls" name:"ca" placeholder:"FILE" help:"For tls://: the authorities that sign the other end's certificate."`
}

// load returns nil if there are no credentials, and uris need none.
func (c credentials) load(uris []string) (*tls.Config, error) {
	if c == (credentials{}) {
		if slices.ContainsFunc(uris, func(uri string) bool { return strings.HasPrefix(uri, "tls://") }) {
			return nil, usagef("tls:// needs --cert, --key and --ca")
		}
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(c.Cert, c.Key)
	if err != nil {
		return nil, usagef("--cert %s and --key %s: %w", c.Cert, c.Key, err)
	}
	text, err := os.ReadFile(c.CA)
	if err != nil {
		return nil, usagef("--ca: %w", err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(text) {
		return nil, usagef("--ca: %s holds no certificate in PEM", c.CA)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: authorities}, nil
}

// selfSigned writes a key and a certificate for loopback to path, for both ends to use and trust.
func selfSigned(path string) (c credentials, err error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return c, err
	}
	template := &x509.Certificate{
		NotAfter:    time.Now().AddDate(1, 0, 0),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		DNSNames:    []string{"xio-bench"},
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return c, err
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	return credentials{path, path, path}, os.WriteFile(path, text, 0o600)
}
