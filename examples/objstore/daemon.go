package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/observe/admin"
	"github.com/goxio/goxio/xio"
)

const (
	heartbeatEvery = 250 * time.Millisecond
	heartbeatGrace = 5 * time.Second
)

// tuning overrides the library's defaults.
type tuning struct {
	endpoint                    xio.Config
	clientMessages, clientBytes int64
}

// A daemon is three messengers on one endpoint, and so one pool: a buffer that came from a
// client goes to the disk and to the replicas as it is.
type daemon struct {
	id        int
	cluster   *cluster
	store     *store
	endpoint  *xio.Endpoint
	public    *messenger.Messenger
	peers     caller
	heartbeat caller
	admin     *admin.Server

	stopBeating  context.CancelFunc
	beating      sync.WaitGroup
	beats        atomic.Int64
	missedBeats  atomic.Int64
	lastRevision atomic.Uint64
}

func startDaemon(ctx context.Context, cluster *cluster, id int, t tuning) (_ *daemon, err error) {
	if err := cluster.check(id); err != nil {
		return nil, err
	}
	if cluster.ID == "" {
		return nil, fmt.Errorf("the store needs an id, and %s cannot be written", cluster.dir)
	}
	d := &daemon{id: id, cluster: cluster}
	if d.store, err = openStore(cluster.daemonDir(id)); err != nil {
		return nil, err
	}
	if err = claim(cluster.daemonDir(id), cluster.ID, id); err == nil {
		d.endpoint, err = xio.New(t.endpoint)
	}
	if err != nil {
		return nil, errors.Join(err, d.store.close())
	}
	if err := d.listen(ctx, t); err != nil {
		return nil, errors.Join(err, d.close())
	}
	// A store that is too deep for a socket's path still works.
	if d.admin, err = admin.Listen(d.adminPath(), admin.Config{Messengers: []*messenger.Messenger{d.public, d.peers.Messenger, d.heartbeat.Messenger}}); err != nil {
		slog.Warn("no admin socket", "osd", id, "error", err)
	}
	ctx, d.stopBeating = context.WithCancel(ctx)
	for peer := range cluster.Members {
		if peer != id {
			d.beating.Go(func() { d.watch(ctx, peer) })
		}
	}
	return d, nil
}

func (d *daemon) adminPath() string { return filepath.Join(d.cluster.daemonDir(d.id), "admin") }

// listen opens the public network last, since serving a client needs the others.
func (d *daemon) listen(ctx context.Context, t tuning) (err error) {
	me := d.cluster.Members[d.id]
	d.heartbeat.Messenger, err = d.open(ctx, me.Heartbeat, messenger.LossyClient(), messenger.Config{
		OwnLinks:   true,
		Dispatcher: messenger.Dispatcher{Fast: d.serveHeartbeat},
	})
	if err != nil {
		return err
	}
	d.peers.Messenger, err = d.open(ctx, me.Cluster, messenger.LosslessPeer(), messenger.Config{
		AlignData: true, Dispatcher: messenger.Dispatcher{Message: d.servePeer},
	})
	if err != nil {
		return err
	}
	clients := messenger.StatelessServer().WithThrottle(cmp.Or(t.clientMessages, 64), cmp.Or(t.clientBytes, 256<<20))
	d.public, err = d.open(ctx, me.Public, clients, messenger.Config{
		AlignData: true, Dispatcher: messenger.Dispatcher{Message: d.serveClient},
	})
	return err
}

func (d *daemon) open(ctx context.Context, addrs entity.AddrVec, policy messenger.Policy, cfg messenger.Config) (*messenger.Messenger, error) {
	cfg.Name, cfg.Endpoint, cfg.AllowUnauthenticated = entity.OSD(int64(d.id)), d.endpoint, true
	m, err := messenger.New(cfg)
	if err != nil {
		return nil, err
	}
	m.SetDefaultPolicy(policy)
	return m, m.Bind(ctx, addrs.Strings()...)
}

// shutdown drains the clients of all daemons first, because their puts need the replicas.
func shutdown(ctx context.Context, daemons ...*daemon) (err error) {
	for _, d := range daemons {
		d.stopBeating()
		d.beating.Wait()
		err = errors.Join(err, d.public.Shutdown(ctx))
	}
	for _, d := range daemons {
		// It also reports calls that were lost when a peer restarted, which put has repeated.
		if lost := d.peers.Shutdown(ctx); ctx.Err() != nil {
			err = errors.Join(err, lost)
		}
		err = errors.Join(err, d.close())
	}
	return err
}

func (d *daemon) close() (err error) {
	if d.admin != nil {
		err = d.admin.Close()
	}
	for _, m := range []*messenger.Messenger{d.public, d.peers.Messenger, d.heartbeat.Messenger} {
		if m != nil {
			err = errors.Join(err, m.Close())
		}
	}
	return errors.Join(err, d.endpoint.Close(), d.store.close())
}

func (d *daemon) serveHeartbeat(in *messenger.Received) bool {
	_, err := d.cluster.decode(in.Front)
	answer(in, err)
	return true
}

func (d *daemon) serveClient(in *messenger.Received) {
	r, err := d.cluster.decode(in.Front)
	switch {
	case err != nil:
		answer(in, err)
	case in.Type == typeGet:
		d.get(in, r)
	case in.Type != typePut:
		answer(in, fmt.Errorf("unknown request %#x", in.Type))
	case d.cluster.primary(r.name) != d.id:
		answer(in, fmt.Errorf("not the primary of %q", r.name))
	default:
		answer(in, d.put(in, r))
	}
}

func (d *daemon) servePeer(in *messenger.Received) {
	r, err := d.cluster.decode(in.Front)
	switch {
	case err != nil:
		answer(in, err)
	case in.Type != typeReplicate:
		answer(in, fmt.Errorf("unknown request %#x", in.Type))
	default:
		answer(in, d.write(in, r))
	}
}

// put holds the client's message, and so its place in the throttle, until all have synced.
func (d *daemon) put(in *messenger.Received, r request) error {
	r.revision = d.nextRevision()
	ctx, forward := in.Context(), d.cluster.message(typeReplicate, r, in.Data...)
	errs := make([]error, len(d.cluster.Members))
	var replicas sync.WaitGroup
	for id, member := range d.cluster.Members {
		if id != d.id {
			replicas.Go(func() { errs[id] = released(d.peers.call(ctx, osd(id, member.Cluster), forward)) })
		}
	}
	errs[d.id] = d.write(in, r)
	replicas.Wait()
	return errors.Join(errs...)
}

// nextRevision follows the clock, so that revisions go on rising after a restart.
func (d *daemon) nextRevision() uint64 {
	for {
		last := d.lastRevision.Load()
		if next := max(last+1, uint64(time.Now().UnixNano())); d.lastRevision.CompareAndSwap(last, next) {
			return next
		}
	}
}

// write stores the link's checksum with the object, where the link has one.
func (d *daemon) write(in *messenger.Received, r request) error {
	data, footer := in.DataBytes(), in.Footer()
	if footer.Flags&messenger.FooterNoCRC != 0 {
		footer.DataCRC = checksum(data)
	}
	return d.store.write(r.name, r.revision, data, footer.DataCRC)
}

func (d *daemon) get(in *messenger.Received, r request) {
	object, err := d.store.read(in.Context(), r.name, in.Conn().Buffer)
	if err != nil {
		answer(in, err)
		return
	}
	defer object.Release()
	answer(in, nil, object.Segment())
}

// watch sends heartbeats to one peer, and says when it falls silent and when it is back.
func (d *daemon) watch(ctx context.Context, id int) {
	peer, silent := osd(id, d.cluster.Members[id].Heartbeat), false
	ping := d.cluster.message(typeHeartbeat, request{})
	ping.Priority = messenger.PriorityHigh
	for tick := time.Tick(heartbeatEvery); ; {
		beat, cancel := context.WithTimeout(ctx, heartbeatGrace)
		err := released(d.heartbeat.call(beat, peer, ping))
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			if d.beats.Add(1); silent {
				slog.Info("peer is back", "osd", d.id, "peer", id)
			}
		default:
			if d.missedBeats.Add(1); !silent {
				slog.Warn("peer is silent", "osd", d.id, "peer", id, "error", err)
			}
		}
		silent = err != nil
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
}
