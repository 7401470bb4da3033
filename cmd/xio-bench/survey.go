package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

type surveyCommand struct {
	Duration time.Duration `default:"400ms" placeholder:"DURATION" help:"The length of each measurement (${default})."`
	format
}

// Run measures latency, message rate and bandwidth on each transport.
func (c *surveyCommand) Run(ctx context.Context, con console) (err error) {
	if c.Duration <= 0 {
		return usagef("--duration must be positive")
	}
	out := &printer{format: c.format, out: con.out, several: true}
	var skipped []error
	for _, transport := range transports {
		m := defaultMode
		if transport == "v2" {
			m.API = apiMessenger
		}
		e := experiment{route: route{uris: []string{transport}}, span: span{duration: c.Duration, warmup: min(c.Duration, defaultWarmup)}, repeat: 1}
		for _, p := range []plan{{Size: 64, Depth: 1}, {Size: 64, Depth: 64}, {Size: 1 << 20, Depth: 8}} {
			p.mode, p.Op, p.ReplySize = m, opCall, 64
			e.points = append(e.points, workload{plan: p, Connections: 1})
		}
		if runErr := e.run(ctx, con, out.add); errors.Is(runErr, errNoServer) && transport != "tcp" {
			skipped = append(skipped, runErr)
		} else {
			err = errors.Join(err, runErr)
		}
		if ctx.Err() != nil {
			break
		}
	}
	err = errors.Join(err, out.finish())
	for _, reason := range skipped {
		fmt.Fprintln(con.err, "skipped:", reason)
	}
	return err
}
