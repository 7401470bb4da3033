package transport

import (
	"net"
	"strings"
)

// Net returns a as a net.Addr, whose network is the scheme and whose text is the rest.
func (a Address) Net() net.Addr { return netAddr{a} }

type netAddr struct{ address Address }

func (a netAddr) Network() string { return a.address.Scheme }

func (a netAddr) String() string {
	return strings.TrimPrefix(a.address.String(), a.address.Scheme+"://")
}
