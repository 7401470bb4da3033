//go:build !(rdma && linux && cgo)

package verbs

import (
	"fmt"
	"runtime"
)

// Built says whether this binary has the binding to rdma-core.
const Built = false

// System returns the provider of this host's adapters. This build has none.
func System() Provider { return absent{} }

type absent struct{}

func (absent) Memlock() (int64, bool) { return memlock() }

func (absent) Open(func(Event)) (Manager, error) { return nil, whyAbsent() }

func (absent) OpenAdapter(string, func(DeviceEvent)) (Adapter, error) { return nil, whyAbsent() }

func whyAbsent() error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("%w: it needs Linux; use tcp:// on %s", ErrUnavailable, runtime.GOOS)
	}
	return fmt.Errorf("%w: this binary was built without RDMA; install libibverbs-dev and librdmacm-dev, "+
		"then build with CGO_ENABLED=1 and -tags rdma", ErrUnavailable)
}
