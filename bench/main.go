// Bench sets goxio against the floors and against its peers, and checks the speed targets.
// The programs of one workload take turns, round after round, because a machine's speed
// drifts; each row is the median of the rounds' ratios. docs/performance.md has the method.
//
//	go run . [-rows REGEXP] [-rounds N] [-duration D] [-metrics] [-write]
//
// It exits with 1 if a measurement failed, and with 2 for a wrong call. A target that is
// missed is reported, and is no failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

type options struct {
	rows     *regexp.Regexp
	rounds   int
	duration time.Duration
	list     bool
	metrics  bool
	write    bool
	docs     string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	var o options
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Func("rows", "measure only the rows whose names match this `regexp`", func(s string) (err error) {
		o.rows, err = regexp.Compile(s)
		return err
	})
	flags.IntVar(&o.rounds, "rounds", 5, "turns that each program takes")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "the length of a turn")
	flags.BoolVar(&o.list, "list", false, "print the rows' names and measure nothing")
	flags.BoolVar(&o.metrics, "metrics", false, "have every run of xio-bench collect the Prometheus metrics")
	flags.BoolVar(&o.write, "write", false, "rewrite the figures and plots of performance.md")
	flags.StringVar(&o.docs, "docs", "../docs", "the `directory` of performance.md")
	if flags.Parse(args) != nil {
		return 2
	}
	rows := slices.DeleteFunc(allRows(), func(r row) bool { return o.rows != nil && !o.rows.MatchString(r.name) })
	var wrong string
	switch {
	case flags.NArg() > 0:
		wrong = "unexpected argument " + flags.Arg(0)
	case o.rounds < 1 || o.duration <= 0:
		wrong = "-rounds and -duration must be positive"
	case len(rows) == 0:
		wrong = "no row matches; -list prints their names"
	case o.write && (o.rows != nil || o.metrics):
		wrong = "-write needs every row from one run, without -metrics"
	}
	if wrong != "" {
		fmt.Fprintln(stderr, "bench:", wrong)
		return 2
	}
	if o.list {
		for _, r := range rows {
			fmt.Fprintf(stdout, "%-24s %s\n", r.name, r.title)
		}
		return 0
	}
	if err := o.run(ctx, rows, stdout, stderr); err != nil {
		fmt.Fprintln(stderr, "bench:", err)
		return 1
	}
	return 0
}

func (o options) run(ctx context.Context, rows []row, stdout, stderr io.Writer) error {
	// A floor that spins collapses when it shares its core, and every target then looks met.
	if busy, err := busyCores(); err == nil && busy > 0.5 {
		warning := fmt.Errorf("other programs keep %.1f cores busy, so the ratios are not to be trusted", busy)
		if o.write {
			return warning
		}
		defer fmt.Fprintln(stderr, "bench: warning:", warning)
	}
	l, err := newLab(o.duration)
	if err != nil {
		return err
	}
	defer l.close()
	l.metrics = o.metrics
	results := takeTurns(ctx, l, contendersOf(rows), o.rounds, stderr)
	if err := printResults(stdout, rows, results); err != nil {
		return err
	}
	if turns, _ := results.disturbed(); turns > 0 {
		fmt.Fprintln(stderr, "bench: warning:", describeSteal(results))
	}
	if err := errors.Join(ctx.Err(), results.failure()); err != nil || !o.write {
		return err
	}
	return writeDocs(o, rows, results)
}
