package xio

import (
	"errors"
	"time"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
)

// msgr2, xioctl and package core need these, and users must not have them.
func init() {
	core.EndpointConfig = func(e any) any { return e.(*Endpoint).cfg }
	core.ThrottleBudget = func(t any) *budget.Budget { return &t.(*Throttle).core.Budget }
	core.Echo = func(e any, link uint64) <-chan time.Duration { return e.(*Endpoint).links.(core.Echoer).Echo(link) }
	core.IsRemote = func(err error) bool { _, is := errors.AsType[*RemoteError](err); return is }
}
