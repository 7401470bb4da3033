// Package testca makes throw-away certificates for tests.
package testca

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"
)

// An Authority signs certificates.
type Authority struct {
	t    testing.TB
	root tls.Certificate
}

// New returns a fresh authority.
func New(t testing.TB) *Authority {
	a := &Authority{t: t}
	a.root = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	return a
}

// Config trusts the authority, and has a certificate of its for name and for loopback.
func (a *Authority) Config(name string) *tls.Config {
	return a.ConfigUntil(name, time.Now().Add(24*time.Hour))
}

// ConfigUntil is Config with a certificate that expires at the given time.
func (a *Authority) ConfigUntil(name string, expires time.Time) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(a.root.Leaf)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: expires,
		DNSNames: []string{name, "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})}}
}

// ConfigOnly is Config with a certificate for the given names and IP addresses, and no other.
func (a *Authority) ConfigOnly(hosts ...string) *tls.Config {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: hosts[0]}, NotAfter: time.Now().Add(24 * time.Hour)}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	config := a.Config(hosts[0])
	config.Certificates[0] = a.sign(template)
	return config
}

func (a *Authority) sign(template *x509.Certificate) tls.Certificate {
	a.t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		a.t.Fatal(err)
	}
	template.NotBefore = time.Now().Add(-48 * time.Hour)
	parent, signer := a.root.Leaf, a.root.PrivateKey
	if parent == nil {
		parent, signer = template, private
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	if err != nil {
		a.t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		a.t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}
