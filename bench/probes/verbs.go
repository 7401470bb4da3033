package main

import (
	"fmt"

	"github.com/goxio/goxio/bench/internal/rig"
)

// verbsCounts counts what both ends ask of the adapter. A call is two messages.
func verbsCounts(workload string) func(*client) (rig.Figures, error) {
	w := rig.Workloads[workload]
	return func(c *client) (f rig.Figures, err error) {
		loop, err := c.calls(w.Request, w.Depth, c.first)
		if err != nil {
			return f, err
		}
		f, calls, g, err := c.measure(loop)
		if err != nil {
			return f, err
		}
		sent := g.total(func(u usage) float64 { return float64(u.Verbs.SentBytes) })
		written := g.total(func(u usage) float64 { return float64(u.Verbs.WrittenBytes) })
		payload := calls * float64(w.Request)
		if sent+written < payload {
			return f, fmt.Errorf("only %.0f of %.0f bytes went through verbs", sent+written, payload)
		}
		messages := 2 * calls
		f.CgoCalls = g.total(func(u usage) float64 { return float64(u.Verbs.Calls) }) / messages
		f.WorkRequests = g.total(func(u usage) float64 { return float64(u.Verbs.SendRequests + u.Verbs.RecvRequests) }) / messages
		f.Registrations = g.total(func(u usage) float64 { return float64(u.Verbs.Registrations) }) / messages
		// Only a WRITE goes from the sender's buffer to the receiver's.
		f.CopiedShare = max(0, 1-written/payload)
		return f, nil
	}
}
