package monclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

var pgID = regexp.MustCompile(`^[0-9]+\.[0-9a-fA-F]+$`)

// Tell runs cmd on one daemon: "osd.3", "mon.a" (by name or rank), "mgr" or "mgr.NAME"
// for the active manager, or a placement group's id, such as "1.2f", for its primary OSD.
// Errors are as for [Client.Command]. As in Ceph, that for a daemon that does not exist
// matches syscall.ENOENT, and that for one that is down, or not active, syscall.ENXIO.
func (c *Client) Tell(ctx context.Context, daemon string, cmd Command) (Reply, error) {
	c.inUse.RLock()
	defer c.inUse.RUnlock()
	if c.ctx.Err() != nil {
		return Reply{}, wire.NotSent(fmt.Errorf("%s: %w", cmd.Prefix, context.Cause(c.ctx)))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.ctx, func() { cancel(context.Cause(c.ctx)) })()

	kind, id, _ := strings.Cut(daemon, ".")
	switch number, err := strconv.ParseUint(id, 10, 31); {
	case kind == "osd" && err == nil:
		return c.tell(ctx, c.messenger, cmd, func() (messenger.Peer, error) { return c.findOSD(ctx, int64(number)) })
	case kind == "mgr":
		return c.tell(ctx, c.messenger, cmd, func() (messenger.Peer, error) { return c.findManager(ctx, id) })
	case kind == "mon" && id != "":
		return c.tellMonitor(ctx, id, cmd)
	case pgID.MatchString(daemon):
		return c.tellPG(ctx, daemon, cmd)
	}
	return Reply{}, wire.NotSent(fmt.Errorf("%s: cannot tell %q: want osd.NUMBER, mon.NAME, mgr or a placement group's id", cmd.Prefix, daemon))
}

// tell asks again where the daemon is before each dial, since it may have restarted.
func (c *Client) tell(ctx context.Context, m *messenger.Messenger, cmd Command, find func() (messenger.Peer, error)) (Reply, error) {
	return run(cmd, func(text []byte) (Reply, error) {
		pause, dials := backoff.Backoff{Min: minPause, Max: time.Second}, 0
		return call(ctx, cmd, c.commandMessage(typeTell, text, cmd.Input), func() (*messenger.Conn, error) {
			for fault := error(nil); ; {
				if dials++; dials > 1 {
					sleep(ctx, pause.Next(rand.Uint64()))
				}
				peer, err := find()
				if ctx.Err() != nil && fault != nil {
					return nil, fmt.Errorf("%w; the last fault: %w", context.Cause(ctx), fault)
				} else if err != nil {
					return nil, err
				}
				conn, err := m.Connect(ctx, peer)
				if fault = err; err == nil || ctx.Err() != nil || hopeless(err) || errors.Is(err, cephx.ErrNoTicket) || errors.Is(err, xio.ErrBadAddress) {
					return conn, err
				}
			}
		})
	})
}

// tellMonitor logs in with a fork, so that the client's own session keeps its tickets.
func (c *Client) tellMonitor(ctx context.Context, id string, cmd Command) (Reply, error) {
	m, err := c.newMessenger(c.store.Fork(), c.messenger.Endpoint())
	if err != nil {
		return Reply{}, wire.NotSent(err)
	}
	defer m.Close()
	return c.tell(ctx, m, cmd, func() (messenger.Peer, error) {
		monitors := c.MonMap().Monitors
		rank := slices.IndexFunc(monitors, func(mon Monitor) bool { return mon.Name == id })
		if number, err := strconv.Atoi(id); rank < 0 && err == nil {
			rank = number
		}
		if rank < 0 || rank >= len(monitors) {
			return messenger.Peer{}, absent(errnoNoEntity, "mon.%s does not exist", id)
		}
		return messenger.Peer{Name: entity.Mon(int64(rank)), Addrs: monitors[rank].Addrs}, nil
	})
}

// tellPG goes through the acting set, because the monitors do not say which is the primary.
// The others refuse the command before they run it.
func (c *Client) tellPG(ctx context.Context, pg string, cmd Command) (reply Reply, err error) {
	var placed struct{ Acting []int64 }
	if err := c.query(ctx, "pg map", "pgid", pg, &placed); errors.As(err, new(*CommandError)) {
		return Reply{}, err
	} else if err != nil {
		return Reply{}, wire.NotSent(err)
	}
	args := map[string]any{}
	maps.Copy(args, cmd.Args)
	cmd.Args, args["pgid"] = args, pg

	const noOSD = 1<<31 - 1 // A hole in an erasure-coded set.
	reply = Reply{Errno: errnoDown, Status: "no OSD serves the placement group " + pg}
	err = &CommandError{cmd.Prefix, reply}
	for _, id := range slices.DeleteFunc(placed.Acting, func(id int64) bool { return id == noOSD }) {
		reply, err = c.tell(ctx, c.messenger, cmd, func() (messenger.Peer, error) { return c.findOSD(ctx, id) })
		if reply.Errno != errnoAgain {
			break
		}
	}
	return reply, err
}

func absent(errno int, format string, args ...any) error {
	return &CommandError{Reply: Reply{Errno: errno, Status: fmt.Sprintf(format, args...)}}
}

func (c *Client) findOSD(ctx context.Context, id int64) (messenger.Peer, error) {
	var osd struct {
		Up    int
		Addrs dumpedAddrs `json:"public_addrs"`
	}
	err := c.query(ctx, "osd info", "id", id, &osd)
	switch failed := new(CommandError); {
	case errors.As(err, &failed) && (failed.Errno == errnoInvalid || failed.Errno == errnoNoEntity):
		err = absent(errnoNoEntity, "osd.%d does not exist", id)
	case err == nil && osd.Up == 0:
		err = absent(errnoDown, "osd.%d is down", id)
	}
	return messenger.Peer{Name: entity.OSD(id), Addrs: osd.Addrs.parse()}, err
}

func (c *Client) findManager(ctx context.Context, name string) (messenger.Peer, error) {
	var mgr struct {
		Available bool
		Name      string      `json:"active_name"`
		Addrs     dumpedAddrs `json:"active_addrs"`
	}
	err := c.query(ctx, "mgr dump", "epoch", nil, &mgr)
	switch {
	case err != nil:
	case !mgr.Available:
		err = absent(errnoDown, "the cluster has no active manager")
	case name != "" && name != mgr.Name:
		err = absent(errnoDown, "the active manager is mgr.%s, not mgr.%s", mgr.Name, name)
	}
	return messenger.Peer{Name: entity.Mgr(entity.Unnumbered), Addrs: mgr.Addrs.parse()}, err
}

// query runs a command of one argument that only reads.
func (c *Client) query(ctx context.Context, prefix, name string, value, result any) error {
	reply, err := c.Command(ctx, Command{Prefix: prefix, Args: map[string]any{name: value}, Repeatable: true})
	if err != nil {
		return err
	}
	if err := json.Unmarshal(reply.Output, result); err != nil {
		return fmt.Errorf("%s: %w", prefix, err)
	}
	return nil
}

// dumpedAddrs are addresses as Ceph's JSON has them.
type dumpedAddrs struct {
	AddrVec []struct {
		Type, Addr string
		Nonce      uint32
	}
}

func (d dumpedAddrs) parse() (addrs entity.AddrVec) {
	for _, a := range d.AddrVec {
		if addr, err := entity.ParseAddr(fmt.Sprintf("%s:%s/%d", a.Type, a.Addr, a.Nonce)); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs.Ceph()
}
