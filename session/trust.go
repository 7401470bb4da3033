package session

import (
	"cmp"
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
)

var (
	errDropsEncryption = errors.New("it would drop encryption")
	errOtherIdentity   = errors.New("the peer there has another identity")
)

// mayCarry says whether a scheme is fit for the session. One that was set up over TLS
// leaves it only for a fabric that both ends trust.
func (s *machine) mayCarry(scheme string) error {
	switch {
	case !s.peer.Encrypted || scheme == transport.TLS:
		return nil
	case s.terms.TrustedFabric && s.peer.Terms.TrustedFabric && scheme != transport.TCP:
		return nil
	}
	return errDropsEncryption
}

// namesToVerify says what the certificate at an offered address must have. A listener knows
// its addresses as numbers, and its certificate may have only the name that was dialled: whoever
// proves that name is the one that the user asked for. A redirect to a name means that name alone.
func namesToVerify(addr, dialled transport.Address, sameServer bool) (names [2]string) {
	asked := dialled.ServerNames()
	own, lead := addr.ServerNames()[0], asked[0]
	switch {
	case addr.Scheme != transport.TLS || lead == "" || addr.Named() && !sameServer:
		return names
	case own == lead:
		return dialled.Names
	case sameServer && !addr.Named():
		return [2]string{lead, cmp.Or(asked[1], own)}
	}
	return [2]string{own, lead}
}

// mayResume binds the token to the identity that set the session up.
func (s *machine) mayResume(link *core.LinkInfo) error {
	switch {
	case link.Incarnation != s.peer.Incarnation:
		return errOtherEndpoint
	case s.peer.Encrypted && link.Encrypted && link.Identity().Key != s.peer.Identity.Key:
		return errOtherIdentity
	}
	return s.mayCarry(link.Remote.Scheme)
}

// meet notes who is at the other end of the lead connection.
func (s *machine) meet(link *core.LinkInfo) {
	if s.peer.Incarnation, s.peer.Encrypted = link.Incarnation, link.Encrypted; link.Encrypted {
		s.peer.Identity = link.Identity()
	}
}
