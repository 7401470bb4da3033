package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"syscall"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/verbs"
)

const (
	defaultMaxPinned = 8 << 30
	minPinned        = 512 << 10 // enough for a device, a group and a few handles
)

// What drivers pin for a queue is not reported, so these follow mlx5, which pins the most.
// An entry of its send queue has 192 bytes for a bind, and its SRQ is made twice as deep.
func cqBytes(entries int) int64 { return ringBytes((entries + 1) * 64) }
func srqBytes(depth int) int64  { return ringBytes((2*depth + 1) * 32) }

func qpBytes(cfg verbs.QPConfig) int64 {
	n := ringBytes(cfg.SendDepth * ((192 + max(16, 4+cfg.Inline) + 63) &^ 63))
	if cfg.SRQ == nil {
		n += ringBytes(cfg.RecvDepth * 16)
	}
	return n
}

func ringBytes(n int) int64 { return max(4096, int64(1)<<bits.Len(uint(n-1))) }

// ErrPinnedMemory is matched by the errors that say that no more memory can be pinned.
var ErrPinnedMemory = errors.New("cannot pin memory")

// pins divides a transport's pinned memory. Payloads and busy handles have shares that
// together leave a quarter, so that traffic alone never makes a new connection fail.
type pins struct {
	provider   verbs.Provider
	limit      int64
	configured bool // the limit is not the memlock limit

	total    *budget.Budget
	payloads *budget.Budget // pool slabs and regions
	extra    *budget.Budget // packet buffers beyond each handle's standing ones
}

func newPins(cfg Config) *pins {
	p := &pins{provider: cfg.Provider, limit: cmp.Or(cfg.MaxPinned, defaultMaxPinned), configured: true}
	if memlock, binding := cfg.Provider.Memlock(); binding && cfg.MaxPinned == 0 && memlock < p.limit {
		p.limit, p.configured = memlock, false
	}
	p.total, p.payloads, p.extra = budget.New(0, p.limit), budget.New(0, p.payloadLimit()), budget.New(0, p.limit/8)
	return p
}

func (p *pins) payloadLimit() int64 { return p.limit / 8 * 5 }

func (p *pins) checkMinimum() error {
	if p.limit < minPinned {
		return p.exhausted(minPinned)
	}
	return nil
}

// pin charges n bytes and calls create, which is what pins them.
func (p *pins) pin(n int64, create func() error) error {
	if !p.total.TryAcquire(n) {
		return p.exhausted(n)
	}
	err := create()
	if err == nil {
		return nil
	}
	p.unpin(n)
	if errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM) {
		if memlock, _ := p.provider.Memlock(); memlock < defaultMaxPinned {
			return fmt.Errorf("%w (%w)", p.overMemlock(n, memlock), err)
		}
	}
	return err
}

func (p *pins) unpin(n int64) { p.total.Release(n) }

func (p *pins) exhausted(n int64) error {
	if !p.configured {
		return p.overMemlock(n, p.limit)
	}
	return fmt.Errorf("%w: need %d KiB, the configured limit is %d KiB; raise MaxPinnedMemory", ErrPinnedMemory, p.needKiB(n), p.limit>>10)
}

// overMemlock is brief, so that the remedy fits in a rejection.
func (p *pins) overMemlock(n, memlock int64) error {
	return fmt.Errorf("%w: need %d KiB, the memlock limit is %d KiB; raise it with `ulimit -l`, or LimitMEMLOCK= under systemd",
		ErrPinnedMemory, p.needKiB(n), memlock>>10)
}

// needKiB never names a limit that checkMinimum would refuse.
func (p *pins) needKiB(n int64) int64 { return (max(minPinned, p.total.Usage().Bytes+n) + 1023) >> 10 }
