package xio

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goxio/goxio/internal/transport"
)

func isTLS(addr transport.Address) bool { return addr.Scheme == transport.TLS }

// checkEncryptedPaths refuses a dial that could end up without the encryption that it names.
func checkEncryptedPaths(addrs []transport.Address, trustedFabric bool) error {
	if !slices.ContainsFunc(addrs, isTLS) {
		return nil
	}
	for _, addr := range addrs {
		if !isTLS(addr) && (!trustedFabric || addr.Scheme == transport.TCP) {
			return fmt.Errorf("xio: %v beside a tls:// path would drop encryption; DialConfig.TrustedFabric allows rdma:// and shm://", addr)
		}
	}
	return nil
}

var (
	errFabricWithoutTLS = errors.New("xio: ListenConfig.TrustedFabric needs a tls:// address to set sessions up on")
	errHellosOnly       = errors.New("this address only continues sessions that were set up over tls://")
)
