// Command xioctl inspects goxio programs and Ceph clusters. docs/debugging.md describes it.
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
)

type commands struct {
	Status  statusCommand  `cmd:"" help:"Show what a process's connections are doing, and what they wait for."`
	Events  eventsCommand  `cmd:"" help:"Show a process's recent events, which it keeps even with logging off."`
	Log     logCommand     `cmd:"" help:"Change the log level of a running process, for all peers or for one."`
	Ping    pingCommand    `cmd:"" help:"Time round trips to a listener or a messenger, or name the step that fails."`
	Doctor  doctorCommand  `cmd:"" help:"Check this machine for RDMA, and say how to mend what is missing."`
	Trace   traceCommand   `cmd:"" help:"Merge logs into text, and sum up each session."`
	Diagram diagramCommand `cmd:"" help:"Merge trace logs into a sequence diagram."`
	Ceph    cephCommand    `cmd:"" help:"Send a command to a Ceph cluster and print the JSON reply."`
}

// A console is where a subcommand reads and writes.
type console struct {
	in       io.Reader
	out, err io.Writer
}

// A usageError is a wrong call, as opposed to a failure.
type usageError struct{ error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, os.Args[1:], console{os.Stdin, os.Stdout, os.Stderr})
	stop()
	os.Exit(status)
}

// run returns the exit status: 1 for a failure, 2 for a wrong call.
func run(ctx context.Context, args []string, con console) int {
	parser := kong.Must(new(commands), kong.Name("xioctl"), kong.Description("Inspect goxio programs and Ceph clusters."),
		kong.Writers(con.out, con.err), kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(con))
	call, err := parser.Parse(cephFlagsFirst(parser.Model, args))
	if err != nil {
		err = usageError{fmt.Errorf("%w (see xioctl --help)", err)}
	} else if err = call.Run(); err == nil {
		return 0
	}
	say(con.err, "xioctl: %v", err)
	if errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}
