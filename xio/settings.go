package xio

import "github.com/goxio/goxio/internal/core"

func init() {
	core.EndpointConfig = func(e any) any { return e.(*Endpoint).cfg }
}
