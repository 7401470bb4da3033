// Package rdmalab gives tests four RDMA adapters that they may break: those of the strict
// model, or the software devices in a guest of scripts/rdma-vm. Its own tests are all
// that need the guest's verbs, so that one boot serves them.
package rdmalab

import (
	"net/netip"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
)

// A Lab has two cables: from adapter 0 to 1, and from 2 to 3. At the end of the test it
// repairs them, and demands that no verbs object is left.
type Lab struct {
	Rig
	Provider verbs.Provider
	// Model is nil in the guest.
	Model *verbstest.Fabric
	// Profile is the model's, or that which describes the guest's devices.
	Profile verbstest.Profile
	// Windows says that the adapters have memory windows.
	Windows bool
	addrs   [4]netip.Addr
}

// A Rig is the controls of a Lab.
type Rig interface {
	Counts() verbs.Counts
	SetPort(adapter int, up bool)
	SetLoss(adapter int, total bool)
	RemoveAdapter(adapter int)
	AddAdapter(adapter int)
}

// SeedVar names the environment variable that repeats a model's seed.
const SeedVar = "GOXIO_SEED"

// Model returns a Lab on the strict model. Unless cfg has a seed, each run takes a new one.
func Model(t testing.TB, cfg verbstest.Config) *Lab {
	if cfg.Seed == 0 {
		cfg.Seed, _ = strconv.ParseUint(os.Getenv(SeedVar), 10, 64)
	}
	if cfg.Seed == 0 {
		cfg.Seed = uint64(time.Now().UnixNano())
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s=%d", SeedVar, cfg.Seed)
		}
	})
	f := verbstest.New(t, cfg)
	t.Cleanup(func() { awaitStragglers(f.Counts, 0) })
	l := &Lab{Rig: f, Provider: f, Model: f, Profile: cfg.Profile, Windows: cfg.Profile.MaxBind > 0}
	for i := range l.addrs {
		l.addrs[i] = verbstest.Addr(i)
	}
	return l
}

// awaitStragglers gives the IDs of unanswered iWARP connects time to go. What stays is a leak.
func awaitStragglers(counts func() verbs.Counts, objects int64) {
	for deadline := time.Now().Add(30 * time.Second); counts().Objects > objects && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
	}
}

// Addr returns an address to listen on, on any port of an adapter.
func (l *Lab) Addr(adapter int) transport.Address {
	return transport.Address{Scheme: transport.RDMA, Host: l.addrs[adapter].String()}
}

// Across returns the address that reaches a port of an adapter from the other end of its cable.
func (l *Lab) Across(adapter int, port uint16) transport.Address {
	addr := l.Addr(adapter)
	addr.Port, addr.From = port, l.addrs[adapter^1]
	return addr
}

// Eventually fails the test unless condition comes true within a minute.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
