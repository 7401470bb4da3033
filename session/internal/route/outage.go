package route

import (
	"cmp"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
)

// An Outage is the time between losing one connection and binding the next, at either end.
// It also keeps what earlier ones leave to tell.
type Outage struct {
	// Fault is why there is no connection. A move to a better path has none.
	Fault core.Fault

	since, boundAt core.Time // since is 0 while up
	tries          uint64
	reconnects     uint64
	earlier        core.Fault
}

// Begin is for a session that has no connection from now on.
func (o *Outage) Begin(now core.Time) { o.since = now }

// Since returns when it began, or 0 if there is none.
func (o *Outage) Since() core.Time { return o.since }

// Tries returns how many have failed in it.
func (o *Outage) Tries() uint64 { return o.tries }

// Reconnects counts the outages that had a fault, and ended.
func (o *Outage) Reconnects() uint64 { return o.reconnects }

func (o *Outage) tryFailed(cause error, telling bool) {
	if o.tries++; o.Fault.First == nil {
		o.Fault = core.Fault{First: cause, Last: cause}
	} else if telling {
		o.Fault.Last = cause
	}
}

// Lost gives it its fault.
func (o *Outage) Lost(cause error, log *trace.Log, window time.Duration, remote zap.Field) {
	o.Fault = core.Fault{First: cause, Last: cause}
	o.write(log, log.Warn, window, "link lost", remote, zap.Error(cause))
}

// End is for a session that is bound again.
func (o *Outage) End(now core.Time, log *trace.Log, window time.Duration, remote zap.Field) {
	if o.Fault.First != nil && o.boundAt != 0 {
		o.reconnects++
		o.write(log, log.Info, window, "session resumed", remote, zap.Uint64("tries", o.tries))
	}
	o.File()
	o.since, o.boundAt, o.tries = 0, now, 0
}

// write keeps a link that fails again and again from flooding the log.
func (o *Outage) write(log *trace.Log, loudly func(string, ...zap.Field), window time.Duration, event string, fields ...zap.Field) {
	if o.reconnects < 4 || trace.Worth(o.reconnects) || o.since-o.boundAt > window {
		loudly(event, append(fields, zap.Uint64("reconnects", o.reconnects))...)
	} else {
		log.Debug(event, fields...)
	}
}

// File moves the fault into the history.
func (o *Outage) File() { o.earlier, o.Fault = o.History(), core.Fault{} }

// History returns the session's earliest and latest faults.
func (o *Outage) History() core.Fault {
	return core.Fault{First: cmp.Or(o.earlier.First, o.Fault.First), Last: cmp.Or(o.Fault.Last, o.earlier.Last)}
}

// LastFault is never nil.
func (o *Outage) LastFault() error {
	return cmp.Or(o.History().Last, errors.New("none seen at this end"))
}
