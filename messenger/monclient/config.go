package monclient

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// Config configures a Client. Only Monitors or Conf must be set.
type Config struct {
	// Monitors holds the addresses of each monitor to start from. A host name
	// stands for all its addresses, and is looked up at every search. Without any, they
	// are found in the DNS SRV records that Conf's option mon_dns_srv_name names.
	Monitors []entity.AddrVec
	// Auth is the entity that logs in. The client keeps its tickets fresh, and a
	// daemon's rotating secrets, and sets its terms. Nil is for clusters without cephx.
	Auth *cephx.Store
	// Conf has the lists of methods and modes, and overrides those that the monitors hold.
	// Without it, Auth means cephx and nothing else.
	Conf *cephconf.Config
	// FSID, unless zero, is the only cluster that will do.
	FSID denc.UUID
	// Secure refuses connections that are not encrypted. Otherwise ms_mon_client_mode decides:
	// by default it prefers encryption with a Conf, and leaves it to the monitor without.
	Secure bool
	// Timeout is how long a look-up may take, and a monitor to answer a login or a
	// keepalive. The default is 10 seconds.
	Timeout time.Duration
	// Features are offered to the monitors, and select the encodings of their maps.
	// The default is entity.FeaturesCeph.
	Features entity.Features
	// Endpoint and Logger are as for a messenger.
	Endpoint *xio.Endpoint
	Logger   *zap.Logger
	// Resolver looks up the monitors' names. The default is net.DefaultResolver.
	Resolver *net.Resolver

	// What NewConfig has not found, for the errors of Connect.
	noKey, noMonitors error
}

// LoadConfig reads a ceph.conf, $CEPH_ARGS and the entity's key. An empty path and the
// zero name mean what they do for [cephconf.Load]: the usual places, and client.admin.
func LoadConfig(path string, name cephx.Name) (cfg Config, err error) {
	conf, err := cephconf.Load(path, name)
	if err != nil {
		return Config{}, err
	}
	return NewConfig(conf)
}

// NewConfig returns what conf asks for. If its list of methods allows none, a missing key
// is no error until a monitor demands one.
func NewConfig(conf *cephconf.Config) (cfg Config, err error) {
	cfg.Conf = conf
	if cfg.FSID, err = conf.FSID(); err != nil {
		return Config{}, err
	}
	if cfg.Monitors, err = conf.Monitors(); errors.Is(err, cephconf.ErrNoMonitors) {
		cfg.noMonitors = err
		err = cfg.readMonMapFile()
	}
	if err == nil {
		err = checkLists(conf)
	}
	if err == nil {
		err = cfg.readKey()
	}
	if err != nil {
		return Config{}, err
	}
	return cfg, nil
}

// readMonMapFile reads the file that the option monmap names, if it is set.
func (cfg *Config) readMonMapFile() error {
	path, err := cfg.Conf.Get("monmap")
	if err != nil || path == "" {
		return err
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("monmap: %w", err)
	}
	m, err := decodeMonMap(raw)
	switch {
	case err != nil:
		return fmt.Errorf("monmap %s: %w", path, err)
	case cfg.FSID == denc.UUID{}:
		cfg.FSID = m.FSID
	case cfg.FSID != m.FSID:
		return fmt.Errorf("monmap %s is that of the cluster %v, and fsid is %v", path, m.FSID, cfg.FSID)
	}
	for _, mon := range m.Monitors {
		if addrs := mon.Addrs.Ceph(); len(addrs) > 0 {
			cfg.Monitors = append(cfg.Monitors, addrs)
		}
	}
	if len(cfg.Monitors) == 0 {
		return fmt.Errorf("monmap %s lists no address to dial", path)
	}
	return nil
}

func (cfg *Config) readKey() error {
	terms, err := cfg.Conf.Terms(entity.TypeClient, entity.TypeMon)
	cfg.Secure = terms.Encryption == cephx.Always
	if err != nil || terms.Authentication == cephx.Never {
		return err
	}
	key, err := cfg.Conf.Key()
	switch absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission); {
	case err == nil:
		cfg.Auth, err = cephx.NewStore(cfg.Conf.Name(), key)
	case absent && terms.Authentication != cephx.Always && !cfg.Secure:
		cfg.noKey, err = err, nil
	}
	return err
}
