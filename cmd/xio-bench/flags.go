package main

import (
	"errors"
	"io"
	"os"
	"runtime/pprof"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/xio"
)

// diagnostics are the flags that every command with an endpoint takes.
type diagnostics struct {
	LogLevel   string `placeholder:"LEVEL" help:"Log to stderr from this level up: trace, debug, info, warn or error."`
	CPUProfile string `name:"cpu-profile" placeholder:"FILE" help:"Write a CPU profile. An own server writes FILE.server."`
	Metrics    bool   `help:"Collect the Prometheus metrics twice a second, to show their cost. An own server does too."`
}

// logger returns nil, which leaves the choice to the library, unless a level was given.
func (d diagnostics) logger(w io.Writer) (*zap.Logger, error) {
	if d.LogLevel == "" {
		return nil, nil
	}
	level, err := xio.ParseLevel(d.LogLevel)
	if err != nil {
		return nil, usagef("--log-level: %w", err)
	}
	if os.Getenv("XIO_LOG_FORMAT") != "" { // only the library's own logger knows the formats
		return nil, os.Setenv("XIO_LOG", d.LogLevel)
	}
	return xio.NewLogger(zapcore.Lock(zapcore.AddSync(w)), level), nil
}

// profiled runs f, under the profiler if one was asked for.
func (d diagnostics) profiled(f func() error) error {
	if d.CPUProfile == "" {
		return f()
	}
	file, err := os.Create(d.CPUProfile)
	if err != nil {
		return err
	}
	if err = pprof.StartCPUProfile(file); err == nil {
		err = f()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
}
