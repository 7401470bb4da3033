package secure

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
)

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// IsRefusal reports whether a link failed because one end would not take the other's TLS, so that
// trying again is unlikely to help.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}

// diagnose is for an error that comes before a link's first data. It marks a refusal, and adds
// what crypto/tls leaves a reader to guess: which end to look at.
func diagnose(err error) error {
	// An alert has no exported type. Those about anything else may be passing troubles of the peer's.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate") {
		return refusal{fmt.Errorf("%w (the peer refuses this end's certificate)", err)}
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return refusal{fmt.Errorf("%w (the peer may be using tcp://)", err)}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refusal{err}
	}
	return err
}
