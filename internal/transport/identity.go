package transport

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
)

// An Identity is who the peer of an encrypted link proved to be.
type Identity struct {
	// Chain is the peer's verified chain, leaf first. It is nil if crypto/tls verified none.
	Chain []*x509.Certificate
	// Key is equal for links to the same peer, also after its certificate was renewed.
	Key string
}

// IdentityOf reads a finished handshake.
func IdentityOf(state tls.ConnectionState) Identity {
	switch {
	case len(state.VerifiedChains) > 0:
		chain := state.VerifiedChains[0]
		leaf := chain[0]
		names := fmt.Sprintf("%q %q %q %q %q %q", leaf.RawIssuer, leaf.RawSubject, leaf.DNSNames, leaf.IPAddresses, leaf.URIs, leaf.EmailAddresses)
		return Identity{Chain: chain, Key: names}
	case len(state.PeerCertificates) > 0:
		// Nobody vouches for the names, but the peer does hold this key.
		return Identity{Key: "key " + string(state.PeerCertificates[0].RawSubjectPublicKeyInfo)}
	}
	return Identity{}
}
