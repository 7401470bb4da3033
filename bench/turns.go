package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/goxio/goxio/bench/internal/rig"
)

// errUnavailable says that this machine lacks what a contender needs, which is no failure.
var errUnavailable = errors.New("unavailable")

// A record is what one contender reached, round by round.
type record struct {
	contender
	rounds []rig.Figures
	err    error
}

type results []*record

func (rs results) of(c contender) *record {
	return rs[slices.IndexFunc(rs, func(r *record) bool { return r.id == c.id })]
}

// heats groups the records, in the order in which each heat first appears.
func (rs results) heats() (heats []results) {
	for _, r := range rs {
		at := slices.IndexFunc(heats, func(h results) bool { return h[0].heat == r.heat })
		if at < 0 {
			at, heats = len(heats), append(heats, nil)
		}
		heats[at] = append(heats[at], r)
	}
	return heats
}

func (rs results) failure() (err error) {
	for _, r := range rs {
		if r.err != nil && !errors.Is(r.err, errUnavailable) {
			err = errors.Join(err, fmt.Errorf("%s: %s: %w", r.heat, r.name, r.err))
		}
	}
	return err
}

// takeTurns runs heat after heat. Every other round runs backwards, so that a steady drift
// favours nobody. When ctx ends, it returns what it has.
func takeTurns(ctx context.Context, l *lab, contenders []contender, rounds int, progress io.Writer) (all results) {
	for _, c := range contenders {
		all = append(all, &record{contender: c})
	}
	heats, began := all.heats(), time.Now()
	for i, heat := range heats {
		fmt.Fprintf(progress, "[%d/%d, %v] %s\n", i+1, len(heats), time.Since(began).Round(time.Second), heat[0].heat)
		for round := range rounds {
			for _, r := range heat {
				if r.err != nil || r.once && round > 0 {
					continue
				}
				figures, err := r.run(ctx, l)
				if ctx.Err() != nil {
					return all
				}
				if r.err = err; err == nil {
					r.rounds = append(r.rounds, figures)
				}
			}
			slices.Reverse(heat)
		}
	}
	return all
}
