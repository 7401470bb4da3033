package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/pprof"
	"strconv"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/xio"
)

// A byteSize reads as 64, 4KiB or 1M. Every unit is a power of 1024.
type byteSize int64

const sizeUnits = "KMG"

func (s *byteSize) UnmarshalText(text []byte) error {
	digits, shift := strings.TrimSuffix(strings.ToUpper(string(text)), "B"), 0
	for i, unit := range sizeUnits {
		if rest, ok := strings.CutSuffix(strings.TrimSuffix(digits, "I"), string(unit)); ok {
			digits, shift = rest, 10*(i+1)
			break
		}
	}
	n, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || n > math.MaxInt64>>shift {
		return fmt.Errorf("%q is not a size such as 64, 4KiB or 1M", text)
	}
	*s = byteSize(n << shift)
	return nil
}

func (s byteSize) String() string {
	for i := len(sizeUnits); i > 0; i-- {
		if unit := byteSize(1) << (10 * i); s >= unit && s%unit == 0 {
			return fmt.Sprintf("%d %ciB", s/unit, sizeUnits[i-1])
		}
	}
	return fmt.Sprintf("%d B", int64(s))
}

// A sweep is a list of values, each a number or a range LOW..HIGH that doubles.
type sweep []int64

func (s *sweep) UnmarshalText(text []byte) error {
	*s = nil
	for item := range strings.SplitSeq(string(text), ",") {
		first, last, isRange := strings.Cut(item, "..")
		if !isRange {
			last = first
		}
		var low, high byteSize
		if low.UnmarshalText([]byte(first)) != nil || high.UnmarshalText([]byte(last)) != nil {
			return fmt.Errorf("%q is not a number such as 64, 4KiB or 1M, or a range such as 64..1M", item)
		}
		if low > high {
			return fmt.Errorf("the range %q runs backwards", item)
		}
		for n := low; ; n = max(2*n, 1) {
			*s = append(*s, int64(n))
			if n == high || n > high/2 {
				break
			}
		}
	}
	return nil
}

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
