package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/xio"
)

// messengerFlags say how to ping a messenger.
type messengerFlags struct {
	Type    string `placeholder:"osd|mon|mgr|mds|client" help:"The messenger's type. Only v1: addresses need it, as others tell theirs."`
	Conf    string `placeholder:"FILE" help:"For cephx: log in at the monitors that this ceph.conf names."`
	Keyring string `short:"k" placeholder:"FILE" help:"For cephx: our key. Without --conf it is shown to the peer itself."`
	Name    string `short:"n" placeholder:"TYPE.ID" help:"For cephx: who we are (default: client.admin)."`
}

// A messenger has no frame that says what it is, but its refusals do.
var (
	messengerRefusal = regexp.MustCompile(`the other end is not a messenger|cephx`)
	wrongTypeRefusal = regexp.MustCompile(`this is (\w+)\.\S+ not a peer of type|it is of type (\w+)`)
)

func refusedByMessenger(err error) bool {
	refusal, ok := errors.AsType[*xio.RejectError](err)
	return ok && messengerRefusal.MatchString(refusal.Reason)
}

// peerType is a first guess, unless --type is given.
func (f *messengerFlags) peerType(addr entity.Addr) (entity.Type, error) {
	if f.Type != "" {
		return entity.ParseType(f.Type)
	}
	if strings.HasSuffix(addr.String(), ":3300") || strings.HasSuffix(addr.String(), ":6789") {
		return entity.TypeMon, nil
	}
	return entity.TypeOSD, nil
}

// logIn returns nil credentials if no flag asks for any. They last until done is called.
func (f *messengerFlags) logIn(ctx context.Context) (auth *cephx.Store, done func() error, err error) {
	done = func() error { return nil }
	if f.Conf == "" && f.Keyring == "" {
		return nil, done, nil
	}
	args := []string{"--no-config-file"}
	if f.Conf != "" {
		args[0] = "--conf=" + f.Conf
	}
	for option, value := range map[string]string{"--keyring=": f.Keyring, "--name=": f.Name} {
		if value != "" {
			args = append(args, option+value)
		}
	}
	conf, _, err := cephconf.LoadArgs(args)
	if err != nil {
		return nil, nil, err
	}
	if f.Conf == "" {
		key, err := conf.Key()
		if err == nil {
			auth, err = cephx.NewStore(conf.Name(), key)
		}
		return auth, done, err
	}
	cfg, err := monclient.NewConfig(conf)
	if err != nil {
		return nil, nil, err
	}
	mon, err := monclient.Connect(ctx, cfg)
	if err != nil {
		return nil, nil, err
	}
	return mon.Auth(), mon.Close, nil
}

// pingMessenger connects as a client does, and times pings, which no dispatcher sees.
func (c *pingCommand) pingMessenger(ctx context.Context, con console, endpoint *xio.Endpoint, blame func(error) error) error {
	addr, err := entity.ParseAddr(c.URI)
	if err != nil {
		return usageError{err}
	}
	peer := messenger.Peer{Name: entity.Name{Num: entity.Unnumbered}, Addrs: entity.AddrVec{addr}}
	if peer.Name.Type, err = c.peerType(addr); err != nil {
		return usageError{fmt.Errorf("--type: %w", err)}
	}
	limited, cancel := c.oneStep(ctx)
	defer cancel()
	auth, done, err := c.logIn(limited)
	if err != nil {
		return fmt.Errorf("login failed: %w", err)
	}
	defer done() //nolint:errcheck // the pings are over by then
	m, err := messenger.New(messenger.Config{
		Name: entity.Client(entity.Unnumbered), Auth: auth, AllowUnauthenticated: true,
		Endpoint: endpoint, Logger: zap.NewNop(), NoUpgrade: c.NoUpgrade,
	})
	if err != nil {
		return err
	}
	defer m.Close()
	m.SetDefaultPolicy(messenger.LossyClient())

	start := time.Now()
	conn, err := c.connect(ctx, m, peer)
	if err != nil {
		if err = blame(err); auth == nil && (errors.Is(err, cephx.ErrDenied) || strings.Contains(err.Error(), "cephx")) {
			err = fmt.Errorf("%w (give a key with --conf or --keyring)", err)
		} else if addr.Kind() == entity.KindV1 && strings.Contains(err.Error(), "wrong peer") {
			err = fmt.Errorf("%w (give its type with --type)", err)
		}
		return err
	}
	state := conn.Snapshot()
	if addr.Kind() != entity.KindXio {
		say(con.out, "%-14s ok, %s", "handshake", inspect.Span(time.Since(start)))
	}
	say(con.out, "%-14s %v, over %s", "messenger", state.Peer.Name, state.Transport)
	if err := c.roundTrips(ctx, con, func(ctx context.Context) (time.Duration, error) {
		start := time.Now()
		err := conn.Ping(ctx)
		return time.Since(start), err
	}); err != nil {
		return err
	}
	closing, cancel := c.oneStep(context.WithoutCancel(ctx))
	defer cancel()
	return conn.Close(closing)
}

// connect dials again if the peer says that it is of another type than we guessed.
func (c *pingCommand) connect(ctx context.Context, m *messenger.Messenger, peer messenger.Peer) (*messenger.Conn, error) {
	ctx, cancel := c.oneStep(ctx)
	defer cancel()
	conn, err := m.Connect(ctx, peer)
	if said := wrongTypeRefusal.FindStringSubmatch(fmt.Sprint(err)); said != nil && c.Type == "" {
		if peer.Name.Type, _ = entity.ParseType(said[1] + said[2]); peer.Name.Type.Valid() {
			return m.Connect(ctx, peer)
		}
	}
	return conn, err
}
