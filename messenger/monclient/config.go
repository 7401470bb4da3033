package monclient

import (
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// Config configures a Client. Only Monitors must be set.
type Config struct {
	// Monitors holds the addresses of each monitor to start from. A host name
	// stands for all its addresses, and is looked up at every search.
	Monitors []entity.AddrVec
	// Auth is the entity that logs in. The client keeps its tickets fresh, and a
	// daemon's rotating secrets. Nil is for clusters without cephx.
	Auth *cephx.Store
	// FSID, unless zero, is the only cluster that will do.
	FSID denc.UUID
	// Secure encrypts the connection. Otherwise it is encrypted only if the monitor insists.
	Secure bool
	// Timeout is how long a monitor may take to answer a login or a keepalive
	// before another is tried. The default is 10 seconds.
	Timeout time.Duration
	// Features are offered to the monitors, and select the encodings of their maps.
	// The default is entity.FeaturesCeph.
	Features entity.Features
	// Endpoint and Logger are as for a messenger.
	Endpoint *xio.Endpoint
	Logger   *zap.Logger
}

// LoadConfig reads a ceph.conf and the entity's key. An empty path and the zero
// name mean what they do for [cephconf.Load]: the usual places, and client.admin.
func LoadConfig(path string, name cephx.Name) (cfg Config, err error) {
	conf, err := cephconf.Load(path, name)
	if err != nil {
		return Config{}, err
	}
	if cfg.Monitors, err = conf.Monitors(); err != nil {
		return Config{}, err
	}
	if cfg.FSID, err = conf.FSID(); err != nil {
		return Config{}, err
	}
	methods, err := conf.Choices("auth_client_required", "cephx", "none")
	if err != nil || len(methods) > 0 && methods[0] == "none" {
		return cfg, err
	}
	modes, err := conf.Choices("ms_mon_client_mode", "secure", "crc")
	if err != nil {
		return Config{}, err
	}
	cfg.Secure = len(modes) == 0 || modes[0] == "secure"
	key, err := conf.Key()
	if err != nil {
		return Config{}, err
	}
	cfg.Auth, err = cephx.NewStore(conf.Name(), key)
	return cfg, err
}
