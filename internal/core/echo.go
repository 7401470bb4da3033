package core

import "time"

// An Echoer is a Links that can time a round trip on demand.
type Echoer interface {
	// Echo never answers if the link is down or fails, or if Echo is called for it again meanwhile.
	Echo(link uint64) <-chan time.Duration
}

// Echo is Echoer.Echo for a link of an *xio.Endpoint. Package xio sets it.
var Echo func(endpoint any, link uint64) <-chan time.Duration
