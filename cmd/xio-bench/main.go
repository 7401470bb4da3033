// Xio-bench measures goxio between two processes, through the public API alone.
//
//	xio-bench                  a short run on every usable transport
//	xio-bench serve URI...     answer clients until a signal
//	xio-bench run TARGET...    measure against a server, or against one of its own
//	xio-bench compare A B      set two JSON results side by side
//	xio-bench plot FILE...     draw JSON results as a picture
//
// docs/xio-bench.md describes the flags, the figures and the exit status.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/goxio/goxio/xio"
)

// The exit statuses, other than zero.
const (
	exitFailed = 1
	exitUsage  = 2
)

const tryHelp = "Try xio-bench --help."

type commands struct {
	Survey  surveyCommand  `cmd:"" default:"withargs" help:"Make a short run on every usable transport (the default)."`
	Serve   serveCommand   `cmd:"" help:"Answer clients until a signal."`
	Run     runCommand     `cmd:"" help:"Measure against a server, or against one of its own."`
	Compare compareCommand `cmd:"" help:"Set two JSON results side by side."`
	Plot    plotCommand    `cmd:"" help:"Draw JSON results as a picture."`
}

// A console is where a command writes: results to out, all else to err.
type console struct{ out, err io.Writer }

// A usageError says that the command line is at fault.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(execute(ctx, os.Args[1:], console{os.Stdout, os.Stderr}))
}

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, args []string, con console) int {
	parser := kong.Must(new(commands),
		kong.Name("xio-bench"),
		kong.Description("Measure goxio's latency and throughput between two processes."),
		kong.Writers(con.out, con.err),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(con))
	command, err := parser.Parse(args)
	if err != nil {
		err = usageError{err}
	} else if err = command.Run(); err == nil {
		return 0
	}
	fmt.Fprintln(con.err, "xio-bench:", err)
	if errors.As(err, new(usageError)) || errors.Is(err, xio.ErrBadAddress) {
		fmt.Fprintln(con.err, tryHelp)
		return exitUsage
	}
	return exitFailed
}
