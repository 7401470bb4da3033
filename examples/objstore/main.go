// Objstore is a small replicated object store, which shows the messenger in a storage daemon.
//
//	objstore up /tmp/store                  # three daemons in one process, until Ctrl-C
//	objstore put /tmp/store greeting FILE
//	objstore get /tmp/store greeting
//	objstore bench /tmp/store
//	xioctl status /tmp/store/osd.0/admin    # each daemon has an admin socket
//
// An object's name picks its primary, which writes it, forwards it to the other daemons and
// answers when all have synced. There is no recovery: while a daemon is away, puts wait for
// it. There is no authentication either, so keep it on loopback or a trusted network.
//
// A store has an id in its cluster.json, and a daemon refuses requests for any other, so a store
// that has come to use the same ports is never taken for this one. A store that was made without
// an id gets one when it is first used, and goes on working with older programs.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

// shutdownTimeout is how long a daemon may drain after a signal.
const shutdownTimeout = 30 * time.Second

type commands struct {
	Up     upCommand     `cmd:"" help:"Run every daemon of a store, which is made if it is new."`
	Daemon daemonCommand `cmd:"" help:"Run one daemon of an existing store."`
	Put    putCommand    `cmd:"" help:"Store a file."`
	Get    getCommand    `cmd:"" help:"Print an object."`
	Bench  benchCommand  `cmd:"" help:"Measure puts and gets."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "objstore:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	parser := kong.Must(new(commands), kong.Name("objstore"), kong.Description("A small replicated object store."),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.BindTo(out, (*io.Writer)(nil)))
	command, err := parser.Parse(args)
	if err != nil {
		return err
	}
	return command.Run()
}

type upCommand struct {
	Dir       string `arg:"" help:"The store's directory."`
	Transport string `default:"tcp" enum:"tcp,shm,rdma,v2" help:"How the daemons of a new store listen: ${enum}."`
	Host      string `default:"127.0.0.1" help:"Where they listen."`
}

func (c *upCommand) Run(ctx context.Context, out io.Writer) error {
	cluster, err := loadCluster(c.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		cluster, err = createCluster(c.Dir, c.Transport, c.Host)
	}
	if err != nil {
		return err
	}
	return serve(ctx, out, cluster, tuning{}, cluster.ids()...)
}

type daemonCommand struct {
	Dir string `arg:"" help:"The store's directory."`
	ID  int    `arg:"" help:"The daemon's number, from 0."`
}

func (c *daemonCommand) Run(ctx context.Context, out io.Writer) error {
	cluster, err := loadCluster(c.Dir)
	if err != nil {
		return err
	}
	return serve(ctx, out, cluster, tuning{}, c.ID)
}

// serve runs daemons until ctx ends.
func serve(ctx context.Context, out io.Writer, cluster *cluster, t tuning, ids ...int) (err error) {
	var daemons []*daemon
	defer func() {
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		err = errors.Join(err, shutdown(drain, daemons...))
	}()
	for _, id := range ids {
		d, err := startDaemon(ctx, cluster, id, t)
		if err != nil {
			return fmt.Errorf("osd.%d: %w", id, err)
		}
		daemons = append(daemons, d)
		hint := ""
		if d.admin != nil {
			hint = " (xioctl status " + d.adminPath() + ")"
		}
		fmt.Fprintf(out, "osd.%d serves on %v%s\n", id, d.public.Addrs(), hint)
	}
	<-ctx.Done()
	return nil
}

// clientFlags are common to the commands that talk to a running store.
type clientFlags struct {
	Dir     string        `arg:"" help:"The store's directory."`
	Timeout time.Duration `default:"30s" help:"How long one operation may take."`
}

func (f *clientFlags) with(use func(*client) error) error {
	cluster, err := loadCluster(f.Dir)
	if err != nil {
		return err
	}
	c, err := newClient(cluster, f.Timeout)
	if err != nil {
		return err
	}
	return errors.Join(use(c), c.close())
}

type putCommand struct {
	Client clientFlags `embed:""`
	Name   string      `arg:"" help:"The object's name."`
	File   []byte      `arg:"" type:"filecontent" help:"The file, or - for standard input."`
}

func (p *putCommand) Run(ctx context.Context) error {
	return p.Client.with(func(c *client) error { return c.put(ctx, p.Name, p.File) })
}

type getCommand struct {
	Client clientFlags `embed:""`
	Name   string      `arg:"" help:"The object's name."`
	From   *int        `help:"Read this daemon's copy instead of the primary's."`
}

func (g *getCommand) Run(ctx context.Context, out io.Writer) error {
	return g.Client.with(func(c *client) error {
		from := c.cluster.primary(g.Name)
		if g.From != nil {
			from = *g.From
		}
		return c.get(ctx, from, g.Name, out)
	})
}
