package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/goxio/goxio/xio"
)

func loadTLS(dir, name string) *tls.Config {
	authority := x509.NewCertPool()
	if !authority.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(dir, "ca.pem")))) {
		log.Fatal("ca.pem holds no certificate")
	}
	own := must(tls.LoadX509KeyPair(filepath.Join(dir, name+".pem"), filepath.Join(dir, name+".key")))
	return &tls.Config{RootCAs: authority, Certificates: []tls.Certificate{own}}
}

func admit(_ context.Context, offer *xio.Offer) error {
	certificates := offer.Session.Peer().Certificates
	if len(certificates) == 0 {
		return errors.New("this store is reached over tls:// only")
	}
	if name := certificates[0].Subject.CommonName; name != "client" {
		return fmt.Errorf("%s may not use this store", name)
	}
	return nil
}

func secure(ctx context.Context) {
	server := must(xio.New(xio.Config{TLS: loadTLS(*certs, "store")}))
	defer server.Close()
	listener := must(server.ListenWith(ctx, xio.ListenConfig{Handler: new(store).handler(), Accept: admit}, "tls://127.0.0.1:0"))

	client := must(xio.New(xio.Config{TLS: loadTLS(*certs, "client")}))
	defer client.Close()
	session := must(client.Dial(ctx, listener.Addrs()...))
	must(ask(ctx, session, "put colour", []byte("green")))
	fmt.Println("encrypted:", session.Peer().Encrypted)
}
