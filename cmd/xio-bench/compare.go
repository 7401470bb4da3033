package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

type compareCommand struct {
	Before string `arg:"" name:"A.json" help:"The output of --json to measure against."`
	After  string `arg:"" name:"B.json" help:"Another one."`
}

// Run pairs measurements by size and depth. All else may differ, which is the point.
func (c *compareCommand) Run(con console) error {
	before, errBefore := loadResults(c.Before)
	after, errAfter := loadResults(c.After)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	table := tabwriter.NewWriter(con.out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "transport\tsize\tdepth\tA ops/s\tB ops/s\tB/A\tA p50\tB p50\tB/A\tA p99\tB p99\tB/A\t")
	name := func(r *result, transport string) string {
		if varies(before, mannerOf) {
			return transport + " " + r.Plan.manner()
		}
		return transport
	}
	var unpaired []string
	for _, a := range before {
		b := counterpart(a, before, after)
		if b == nil {
			unpaired = append(unpaired, fmt.Sprintf("%s %v at depth %d", name(a, a.Transport), byteSize(a.Plan.Size), a.Plan.Depth))
			continue
		}
		transport := a.Transport
		if b.Transport != transport {
			transport += "/" + b.Transport
		}
		fmt.Fprintf(table, "%s\t%v\t%d\t%s\t%s\t%.2f\t%s\t%s\t%.2f\t%s\t%s\t%.2f\t%s\n", name(a, transport), byteSize(a.Plan.Size), a.Plan.Depth,
			formatRate(a.OpsPerSec), formatRate(b.OpsPerSec), b.OpsPerSec/a.OpsPerSec,
			formatTime(a.Latency.P50), formatTime(b.Latency.P50), float64(b.Latency.P50)/float64(a.Latency.P50),
			formatTime(a.Latency.P99), formatTime(b.Latency.P99), float64(b.Latency.P99)/float64(a.Latency.P99), noise(a, b))
	}
	if len(unpaired) == len(before) {
		return fmt.Errorf("%s and %s have no size and depth in common", c.Before, c.After)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(unpaired) > 0 {
		fmt.Fprintf(con.err, "only in %s: %s\n", c.Before, strings.Join(unpaired, ", "))
	}
	return nil
}

// counterpart finds a's size and depth in others: on the same transport, or on any if a's
// own file has just one. The style must agree too, unless the files have only different ones.
func counterpart(a *result, own, others []*result) (b *result) {
	anyTransport := own[0].Transport == own[len(own)-1].Transport
	anyManner := !varies(own, mannerOf)
	for _, other := range others {
		if other.Plan.Size != a.Plan.Size || other.Plan.Depth != a.Plan.Depth {
			continue
		}
		if mannerOf(other) != mannerOf(a) && (!anyManner || slices.ContainsFunc(others, func(r *result) bool { return mannerOf(r) == mannerOf(a) })) {
			continue
		}
		if other.Transport == a.Transport {
			return other
		}
		if anyTransport && b == nil {
			b = other
		}
	}
	return b
}

// noise warns where repeats show that the two rates cannot be told apart.
func noise(a, b *result) string {
	if a.Spread != nil && b.Spread != nil &&
		a.Spread.OpsPerSec[0] <= b.Spread.OpsPerSec[1] && b.Spread.OpsPerSec[0] <= a.Spread.OpsPerSec[1] {
		return "  the spreads overlap"
	}
	return ""
}

func mannerOf(r *result) any { return r.Plan.manner() }
