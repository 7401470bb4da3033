package messenger

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

const (
	defaultWorkers   = 128
	defaultSendQueue = 1024
)

// Config configures a Messenger. Only the type in Name must be set.
type Config struct {
	// Name is what the messenger calls itself, such as entity.OSD(3).
	Name entity.Name
	// Dispatcher receives messages and news of connections.
	Dispatcher Dispatcher
	// Auth authenticates with cephx, on every kind of address. See monclient.Client.Auth,
	// cephx.NewStore and cephx.Authority.
	Auth *cephx.Store
	// AllowUnauthenticated lets the messenger accept peers that prove nothing and, if it
	// has Auth, dial peers that have no cephx.
	AllowUnauthenticated bool
	// Ceph holds the timeouts of v2 and v1 addresses.
	Ceph CephTimeouts
	// CephRDMA puts v2 and v1 addresses on Ceph's async+rdma stack in place of TCP, which needs
	// the build tag rdma. Without it the terms of Auth decide, and so ms_public_type or ms_type.
	CephRDMA *cephx.RDMA
	// ClusterNetwork says that an OSD's messenger is one on the cluster network, which
	// follows ms_cluster_type in place of ms_public_type.
	ClusterNetwork bool
	// Endpoint brings the pool, the timeouts and the transports' settings. Messengers can
	// share one, and its owner closes it after them. Without it the messenger makes its own.
	Endpoint *xio.Endpoint
	// Logger gets the lines of the messenger, and of an endpoint that it makes. Without one
	// the environment variable XIO_LOG decides.
	Logger *zap.Logger
	// Features are offered to every peer. The default is entity.FeaturesCeph.
	Features entity.Features
	// Advertise replaces the bound addresses in what peers are told. A messenger behind
	// address translation, or bound to a wildcard, needs it to be found by its peers' SendTo.
	Advertise entity.AddrVec
	// Workers is how many calls of Dispatcher.Message may run at once. One connection gets
	// at most half of them. The default is 128; 1 gives Ceph's single dispatch thread.
	Workers int
	// SendQueue is how many messages may wait on one connection before senders do.
	// The default is 1024.
	SendQueue int
	// AlignData starts the last data segment of each message received on a page boundary,
	// as O_DIRECT needs.
	AlignData bool
	// NoUpgrade keeps sessions on the addresses that were dialled.
	NoUpgrade bool
	// OwnLinks keeps this messenger's sessions off links that others use, as heartbeats want.
	OwnLinks bool
	// Stripe and NoStripe are those of xio.DialConfig, for the sessions that this messenger dials.
	Stripe, NoStripe bool
}

// A Dispatcher is a messenger's callbacks. Any of them may be nil. None may call
// Messenger.Close or Messenger.Shutdown, which wait for them.
type Dispatcher struct {
	// Fast sees each message first, in order, on the goroutine that read it. It must not
	// block: it can use Reply, TrySend, and Start with NoWait. It returns false to pass the
	// message on to Message.
	Fast func(*Received) bool
	// Message runs on a worker and may block. The messages of one connection are handled
	// one at a time and in order, except that calls on xio wires overlap, and may enter in another.
	// Connections take turns, by the priority of their oldest message.
	Message func(*Received)
	// Stream gets each stream that a peer opens, on a goroutine of its own, and must see that
	// it is closed. nil refuses streams.
	Stream func(*Conn, *xio.Stream)

	// Connect says that a connection that we dialled was opened or resumed, and Accept the
	// same of one that the peer dialled. The first returns before any message is
	// dispatched, so it may send but must not wait for the peer.
	Connect, Accept func(*Conn)
	// Refused says that nothing listens at the peer's address.
	Refused func(*Conn, error)
	// RemoteReset says that the peer has forgotten the session, as after a restart. Messages
	// in flight have failed. The connection lives on, with a new session.
	RemoteReset func(*Conn, error)
	// Reset says that the connection is gone for good, after its last message was handled.
	// It is not called for one that this end closed or marked down.
	Reset func(*Conn, error)
}

func (c Config) withDefaults() (Config, error) {
	switch {
	case !c.Name.Type.Valid():
		return c, fmt.Errorf("messenger: Config.Name needs an entity type, as in entity.OSD(3), not %v", c.Name.Type)
	case c.Workers < 0 || c.SendQueue < 0:
		return c, errors.New("messenger: Config.Workers and Config.SendQueue cannot be negative")
	case c.ClusterNetwork && c.Name.Type != entity.TypeOSD:
		return c, fmt.Errorf("messenger: Config.ClusterNetwork is for OSDs, and this is %v", c.Name)
	case min(c.Ceph.Handshake, c.Ceph.Silence, c.Ceph.Resume) < 0:
		return c, errors.New("messenger: the timeouts in Config.Ceph cannot be negative")
	case c.Stripe && c.NoStripe:
		return c, errors.New("messenger: Config has both Stripe and NoStripe")
	}
	c.Advertise = slices.Clone(c.Advertise)
	c.Features = cmp.Or(c.Features, entity.FeaturesCeph)
	c.Workers = cmp.Or(c.Workers, defaultWorkers)
	c.SendQueue = cmp.Or(c.SendQueue, defaultSendQueue)
	return c, nil
}
