package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const surveyLegend = `
async:    completions, an inline handler, one pool buffer and no timeout
everyday: the messenger's Call from goroutines, with a timeout each, plain slices and an ordinary handler`

type surveyCommand struct {
	Duration time.Duration `default:"400ms" placeholder:"DURATION" help:"The length of each measurement (${default})."`
	format
}

// Run measures latency, message rate and bandwidth on each transport, of the asynchronous call and of the everyday one.
func (c *surveyCommand) Run(ctx context.Context, con console) (err error) {
	if c.Duration <= 0 {
		return usagef("--duration must be positive")
	}
	out := &printer{format: c.format, out: con.out, several: true}
	var skipped []error
	for _, transport := range transports {
		if runErr := c.measure(ctx, con, transport, out); errors.Is(runErr, errNoServer) && transport != "tcp" {
			skipped = append(skipped, runErr)
		} else {
			err = errors.Join(err, runErr)
		}
		if ctx.Err() != nil {
			break
		}
	}
	err = errors.Join(err, out.finish())
	if !c.JSON && !c.CSV && len(out.results) > 0 {
		fmt.Fprintln(con.out, surveyLegend)
	}
	for _, reason := range skipped {
		fmt.Fprintln(con.err, "skipped:", reason)
	}
	return err
}

func (c *surveyCommand) measure(ctx context.Context, con console, transport string, out *printer) error {
	async := plan{mode: defaultMode, Op: opCall, ReplySize: 64}
	if isCeph(transport) {
		async.API = apiMessenger
	}
	for _, p := range []plan{async, everydayCall(async)} {
		e := experiment{route: route{uris: []string{transport}}, span: span{duration: c.Duration, warmup: min(c.Duration, defaultWarmup)}, repeat: 1}
		for _, point := range [][2]int64{{64, 1}, {64, 64}, {1 << 20, 8}} {
			p.Size, p.Depth = point[0], point[1]
			e.points = append(e.points, workload{plan: p, Connections: 1})
		}
		if err := e.run(ctx, con, out.add); err != nil || ctx.Err() != nil {
			return err
		}
	}
	return nil
}
