package core

import (
	"time"

	"github.com/goxio/goxio/internal/budget"
)

// These open package xio's types to the rest of this module, without exporting anything to
// users. Package xio sets them as it starts.
var (
	// EndpointConfig returns the xio.Config of an *xio.Endpoint, with its defaults filled in.
	EndpointConfig func(endpoint any) any
	// ThrottleBudget returns the budget of an *xio.Throttle.
	ThrottleBudget func(throttle any) *budget.Budget
	// Echo is Echoer.Echo for a link of an *xio.Endpoint.
	Echo func(endpoint any, link uint64) <-chan time.Duration
	// IsRemote reports whether err has an *xio.RemoteError.
	IsRemote = func(error) bool { return false }
)

// An Echoer is a Links that can time a round trip on demand.
type Echoer interface {
	// Echo never answers if the link is down or fails, or if Echo is called for it again meanwhile.
	Echo(link uint64) <-chan time.Duration
}
