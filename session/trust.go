package session

import (
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/session/internal/route"
)

var errOtherIdentity = errors.New("the peer there has another identity")

// mayCarry says whether a scheme is fit for the session. One that was set up over TLS
// leaves it only for a fabric that both ends trust.
func (s *machine) mayCarry(scheme string) error {
	switch {
	case !s.identity.peer.Encrypted || scheme == transport.TLS:
		return nil
	case s.identity.terms.TrustedFabric && s.identity.peer.Terms.TrustedFabric && scheme != transport.TCP:
		return nil
	}
	return route.ErrDropsEncryption
}

// mayResume binds the token to the identity that set the session up.
func (s *machine) mayResume(link *core.LinkInfo) error {
	switch {
	case link.Incarnation != s.identity.peer.Incarnation:
		return route.ErrOtherEndpoint
	case s.identity.peer.Encrypted && link.Encrypted && link.Identity().Key != s.identity.peer.Identity.Key:
		return errOtherIdentity
	}
	return s.mayCarry(link.Remote.Scheme)
}

// meet notes who is at the other end of the lead connection.
func (s *machine) meet(link *core.LinkInfo) {
	if s.identity.peer.Incarnation, s.identity.peer.Encrypted = link.Incarnation, link.Encrypted; link.Encrypted {
		s.identity.peer.Identity = link.Identity()
	}
}
