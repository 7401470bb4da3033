package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/goxio/goxio/bench/internal/rig"
)

// A metric is one of a run's figures.
type metric struct {
	name           string
	higherIsBetter bool
	of             func(rig.Figures) float64
	format         func(float64) string
}

var (
	p50       = metric{"p50", false, func(f rig.Figures) float64 { return f.Latency.P50 }, nanoseconds}
	p99       = metric{"p99", false, func(f rig.Figures) float64 { return f.Latency.P99 }, nanoseconds}
	timePerOp = metric{"time per call", false, func(f rig.Figures) float64 { return 1e9 / f.OpsPerSec }, nanoseconds}
	cpuPerOp  = metric{"CPU per call", false, func(f rig.Figures) float64 { return f.CPUPerOp }, nanoseconds}
	serverCPU = metric{"server CPU per call", false, func(f rig.Figures) float64 { return f.ServerCPUPerOp }, nanoseconds}
	rate      = metric{"calls a second", true, func(f rig.Figures) float64 { return f.OpsPerSec }, inUnits(1000, "", "k", "M")}
	bandwidth = metric{"bandwidth", true, func(f rig.Figures) float64 { return f.BytesPerSec }, inUnits(1000, " B/s", " kB/s", " MB/s", " GB/s")}
	memory    = metric{"memory per session", false, func(f rig.Figures) float64 { return f.MemoryPerSession }, inUnits(1024, " B", " KiB", " MiB")}
	coreShare = metric{"share of a core", false, func(f rig.Figures) float64 { return f.CoreShare }, percent}
	allocs    = metric{"allocations per call", false, func(f rig.Figures) float64 { return f.AllocsPerOp }, fraction}

	roundTrips   = metric{"round trips", false, func(f rig.Figures) float64 { return f.RoundTrips }, fraction}
	serverGrowth = metric{"server memory", false, func(f rig.Figures) float64 { return f.ServerGrowth }, inUnits(1024, " B", " KiB", " MiB", " GiB")}
	// A context with a timeout takes four.
	ownAllocs = metric{"allocations beyond the context", false, func(f rig.Figures) float64 { return f.AllocsPerOp - 4 }, fraction}

	// A call is two messages.
	messageAllocs = metric{"allocations per message", false, func(f rig.Figures) float64 { return f.AllocsPerOp / 2 }, fraction}
	cgoCalls      = metric{"cgo calls per message", false, func(f rig.Figures) float64 { return f.CgoCalls }, fraction}
	workRequests  = metric{"work requests per message", false, func(f rig.Figures) float64 { return f.WorkRequests }, fraction}
	registrations = metric{"registrations per message", false, func(f rig.Figures) float64 { return f.Registrations }, fraction}
	copiedShare   = metric{"bytes copied, of those sent", false, func(f rig.Figures) float64 { return f.CopiedShare }, percent}
)

var nanoseconds = inUnits(1000, " ns", " µs", " ms", " s")

func percent(v float64) string  { return fmt.Sprintf("%.2f%%", 100*v) }
func fraction(v float64) string { return fmt.Sprintf("%.3f", v) }
func times(v float64) string    { return fmt.Sprintf("%.2f×", v) }

// inUnits formats with three digits, in the first of the units that fits.
func inUnits(step float64, units ...string) func(float64) string {
	return func(v float64) string {
		i := 0
		for ; math.Abs(v) >= 999.5 && i < len(units)-1; i++ {
			v /= step
		}
		return strconv.FormatFloat(v, 'g', 3, 64) + units[i]
	}
}

// A target bounds a row's median. The zero target is no bound.
type target struct {
	words string
	limit float64
	holds func(v float64) bool
}

func atLeast(x float64) target { return target{"at least", x, func(v float64) bool { return v >= x }} }
func atMost(x float64) target  { return target{"at most", x, func(v float64) bool { return v <= x }} }
func under(x float64) target   { return target{"under", x, func(v float64) bool { return v < x }} }

// A row divides, round by round, the figure of its worst subject by that of its best
// reference. With no reference, it takes the figure itself.
type row struct {
	name, title          string
	metric               metric
	target               target
	subjects, references []contender
}

func newRow(name, title string, m metric, subject contender, t target, references ...contender) row {
	return row{name, title, m, t, []contender{subject}, references}
}

// A spread summarizes rounds.
type spread struct{ median, low, high float64 }

func spreadOf(values []float64) spread {
	v := slices.Sorted(slices.Values(values))
	return spread{(v[(len(v)-1)/2] + v[len(v)/2]) / 2, v[0], v[len(v)-1]}
}

func (r *record) spread(m metric) spread {
	var values []float64
	for _, f := range r.rounds {
		values = append(values, m.of(f))
	}
	return spreadOf(values)
}

// extreme returns the best or the worst of the contenders, by their medians.
func (rs results) extreme(contenders []contender, m metric, best bool) (chosen *record, err error) {
	for _, c := range contenders {
		switch r := rs.of(c); {
		case r.err != nil:
			return nil, fmt.Errorf("%s: %w", r.name, r.err)
		case len(r.rounds) == 0:
			return nil, errors.New("interrupted")
		case chosen == nil || (r.spread(m).median > chosen.spread(m).median) == (m.higherIsBetter == best):
			chosen = r
		}
	}
	return chosen, nil
}

// A verdict is a row as it is printed.
type verdict struct{ value, against, result, spread, target, outcome string }

func (r row) judge(rs results) (v verdict) {
	format := r.metric.format
	if len(r.references) > 0 {
		format = times
	}
	if r.target.holds != nil {
		v.target = r.target.words + " " + format(r.target.limit)
	}
	subject, subjectErr := rs.extreme(r.subjects, r.metric, false)
	reference, referenceErr := rs.extreme(r.references, r.metric, true)
	if subjectErr != nil || referenceErr != nil {
		v.outcome = "not measured"
		return v
	}
	s := subject.spread(r.metric)
	v.value = r.metric.format(s.median)
	if len(r.subjects) > 1 {
		v.against = "(" + subject.heat + ": " + subject.name + ")"
	}
	if reference != nil {
		ratios := make([]float64, min(len(subject.rounds), len(reference.rounds)))
		for i := range ratios {
			ratios[i] = r.metric.of(subject.rounds[i]) / r.metric.of(reference.rounds[i])
		}
		s = spreadOf(ratios)
		v.against, v.result = reference.label()+": "+r.metric.format(reference.spread(r.metric).median), times(s.median)
	}
	if len(subject.rounds) > 1 {
		v.spread = format(s.low) + " to " + format(s.high)
	}
	if r.target.holds != nil {
		if v.outcome = "met"; !r.target.holds(s.median) {
			v.outcome = "short"
		}
	}
	return v
}

// label marks a contender whose work differs from that of its heat.
func (c contender) label() string {
	if c.unlike != "" {
		return c.name + " †"
	}
	return c.name
}
