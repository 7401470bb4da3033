package engine

import "github.com/goxio/goxio/internal/core"

// Patience says what becomes of a request while its link is down.
type Patience uint8

// The degrees of patience.
const (
	// Patient waits for the link.
	Patient Patience = iota
	// PatientIfSent fails if the peer cannot have it, so that it is safe to send elsewhere.
	PatientIfSent
	// Impatient fails.
	Impatient
)

// failImpatient follows a fault.
func (o *Outbox) failImpatient() {
	o.abandonAll(core.ErrUnreachable, func(c *call) bool {
		return c.patience == Impatient || c.patience == PatientIfSent && (c.queued != nil || c.carried && !o.x.carrier.Exposed(c.seq))
	})
	o.signalSenders()
	o.Serve()
	o.x.Dispatch.scheduleInline()
}
