package xio

import (
	"time"

	"github.com/goxio/goxio/internal/core"
)

func init() {
	core.Echo = func(session any) <-chan time.Duration {
		s := session.(*Session)
		return s.endpoint.links.(core.Echoer).Echo(s.Snapshot().Nexus)
	}
}
