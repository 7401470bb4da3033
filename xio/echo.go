package xio

import (
	"time"

	"github.com/goxio/goxio/internal/core"
)

func init() {
	core.Echo = func(endpoint any, link uint64) <-chan time.Duration {
		return endpoint.(*Endpoint).links.(core.Echoer).Echo(link)
	}
}
