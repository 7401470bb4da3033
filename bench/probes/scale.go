package main

import (
	"errors"
	"time"

	"github.com/goxio/goxio/bench/internal/rig"
	"github.com/goxio/goxio/xio"
)

func resident(u usage) float64 { return u.Resident }

// idleSockets holds a thousand links on which only keepalives travel.
func idleSockets(c *client) (f rig.Figures, err error) {
	const sockets = 1000
	memory, err := c.across(askSettledUsage, func() error {
		if _, err := c.open(sockets, xio.DialConfig{OwnLink: true}); err != nil {
			return err
		}
		time.Sleep(c.duration * 6 / 10) // The last acknowledgement and the timing of the link are not idleness.
		began := time.Now()
		idle, err := c.across(askUsage, func() error {
			time.Sleep(c.duration)
			return nil
		})
		f.CoreShare = idle.larger(func(u usage) float64 { return u.CPU }) / float64(time.Since(began))
		return err
	})
	f.MemoryPerSession = memory.larger(resident) / sockets
	return f, err
}

// manySessions opens n sessions on one link, and spreads 64 calls in flight over so many of them.
func manySessions(n, busy int) func(*client) (rig.Figures, error) {
	return func(c *client) (f rig.Figures, err error) {
		// What the link and the pool take when first busy is no session's memory.
		loop, err := c.calls(64, 64, c.first)
		if err != nil {
			return f, err
		}
		if _, _, err := rig.Pass(rig.Warmup/4, loop); err != nil {
			return f, err
		}
		memory, err := c.across(askSettledUsage, func() error {
			sessions, err := c.open(n, xio.DialConfig{})
			if err != nil {
				return err
			}
			if loop, err = c.calls(64, 64, sessions[:busy]...); err == nil {
				f, _, _, err = c.measure(loop)
			}
			return err
		})
		f.MemoryPerSession = memory.larger(resident) / float64(n)
		return f, err
	}
}

// stream measures the rate of 64 MiB calls, and the latency of 64 B calls on a second
// session of the same link, if there are to be any.
func stream(withSmallCalls bool) func(*client) (rig.Figures, error) {
	const size = 64 << 20
	return func(c *client) (f rig.Figures, err error) {
		second, err := c.open(1, xio.DialConfig{})
		if err != nil {
			return f, err
		}
		large, largeErr := c.calls(size, 2, c.first)
		small, smallErr := c.calls(64, 1, second...)
		if err := errors.Join(largeErr, smallErr); err != nil {
			return f, err
		}
		loops := []rig.Loop{large}
		if withSmallCalls {
			small.Timed, small.Uncounted = true, true
			loops = append(loops, small)
		}
		f, _, _, err = c.measure(loops...)
		// Costs per call would mix the two sizes.
		f.BytesPerSec, f.CPUPerOp, f.AllocsPerOp = f.OpsPerSec*size, 0, 0
		return f, err
	}
}
