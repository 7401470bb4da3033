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
	stolen []float64 // the share of CPU time withheld in each round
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

// disturbed counts the turns that were kept although the hypervisor took too much of them.
func (rs results) disturbed() (turns, of int) {
	for _, r := range rs {
		for _, stolen := range r.stolen {
			if of++; stolen > maxStolen {
				turns++
			}
		}
	}
	return turns, of
}

const (
	maxStolen = 0.03
	maxTries  = 3
)

type turn struct {
	figures rig.Figures
	stolen  float64
}

// calmestTurn runs c again while the hypervisor disturbs it. The figures have no say in
// which try is kept.
func calmestTurn(ctx context.Context, l *lab, c contender) (kept turn, err error) {
	for try := range maxTries {
		var t turn
		if t.stolen = l.steal(func() { t.figures, err = c.run(ctx, l) }); err != nil {
			return turn{}, err
		}
		if try == 0 || t.stolen < kept.stolen {
			kept = t
		}
		if kept.stolen <= maxStolen || c.once {
			break
		}
	}
	return kept, nil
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
				t, err := calmestTurn(ctx, l, r.contender)
				if ctx.Err() != nil {
					return all
				}
				if r.err = err; err == nil {
					r.rounds, r.stolen = append(r.rounds, t.figures), append(r.stolen, t.stolen)
				}
			}
			slices.Reverse(heat)
		}
	}
	return all
}
