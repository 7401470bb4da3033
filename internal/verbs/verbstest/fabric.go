// Package verbstest is a strict model of RDMA adapters, for tests.
//
// Soft-RoCE forgives much that hardware punishes. A Fabric fails the test at any misuse
// that a device could see, and at the test's end for every object that is left. It delays
// requests and completions as a seed decides, and makes any call fail on demand. Nothing
// leaves the process: its addresses are only names.
package verbstest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/goxio/goxio/internal/verbs"
)

// Adapters is the number of adapters in a Fabric. Each reaches all others.
const Adapters = 4

// Addr returns the address of an adapter: 127.0.0.1 for adapter 0, and so on.
func Addr(adapter int) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, byte(adapter + 1)}) }

// TB is the part of testing.TB that a Fabric needs.
type TB interface {
	Errorf(format string, args ...any)
	Cleanup(func())
}

// Config describes a Fabric.
type Config struct {
	Profile Profile
	Seed    uint64
	// Memlock limits the bytes that all users of the Fabric pin. Zero is no limit.
	Memlock int64
	// RetryTimeout is how long a request waits for a silent peer. The default is 1 s.
	RetryTimeout time.Duration
	// AllowRNR is for protocols without credits: a SEND that finds no receive is no breach, but
	// is retried or fails, as its QP was told. iWARP has no such thing.
	AllowRNR bool
}

// A Fabric is a verbs.Provider. Any number of transports may share one, as if on one host.
type Fabric struct {
	t TB
	Config

	mu        sync.Mutex // guards every object of the Fabric; never held during an event's call
	random    *rand.Rand
	adapters  [Adapters]*adapter // nil while removed
	ids       map[*id]bool
	live      map[string]int
	counts    verbs.Counts
	pinned    int64
	lastIndex uint32
	lastPort  uint16
	breaches  int
	finished  bool

	faults     Faults
	unanswered []*id          // whose requests Faults have lost
	calls      map[string]int // by name
	failing    string
	failAt     int

	late  []*qp // have delayed work
	timer *time.Timer
}

type adapter struct {
	name         string
	addr         netip.Addr
	down, silent bool
	removed      bool
	lid          uint16
	devices      map[*device]bool
	qps          map[uint32]*qp
}

// New returns a Fabric that checks for leaks when the test ends. Make it before its users.
func New(t TB, cfg Config) *Fabric {
	cfg.RetryTimeout = cmp.Or(cfg.RetryTimeout, time.Second)
	f := &Fabric{t: t, Config: cfg, random: rand.New(rand.NewPCG(cfg.Seed, 0)), ids: map[*id]bool{}, live: map[string]int{}, calls: map[string]int{}, lastPort: 32767}
	for i := range Adapters {
		f.AddAdapter(i)
	}
	t.Cleanup(f.finish)
	return f
}

func (f *Fabric) finish() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for kind, n := range f.live {
		if n != 0 {
			_ = f.breach("leaked %d of kind %s", n, kind)
		}
	}
	f.finished = true
}

// Counts returns what the Fabric holds and has done.
func (f *Fabric) Counts() verbs.Counts {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts
}

// Pinned returns the bytes that regions and queues pin.
func (f *Fabric) Pinned() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pinned
}

// Memlock implements verbs.Provider.
func (f *Fabric) Memlock() (int64, bool) {
	return cmp.Or(f.Config.Memlock, 1<<62), f.Config.Memlock > 0
}

// breach fails the test, and returns the error that a device might give.
func (f *Fabric) breach(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	if f.breaches++; f.breaches <= 10 && !f.finished {
		f.t.Errorf("strict device %s, seed %d: %s", f.Profile.Name, f.Seed, text)
	}
	return fmt.Errorf("%s: %w", text, syscall.EINVAL)
}

// An object is the part that all kinds share.
type object struct {
	f      *Fabric
	kind   string
	pins   int64
	closed bool
}

func (f *Fabric) newObject(kind string) object {
	f.live[kind]++
	f.counts.Objects++
	return object{f: f, kind: kind}
}

func (f *Fabric) newPinned(call, kind string, bytes int64) (object, error) {
	if limit, _ := f.Memlock(); f.pinned+bytes > limit {
		return object{}, os.NewSyscallError(call, syscall.ENOMEM)
	}
	f.pinned += bytes
	o := f.newObject(kind)
	o.pins = bytes
	return o, nil
}

func (o *object) free() {
	o.closed = true
	o.f.live[o.kind]--
	o.f.counts.Objects--
	o.f.pinned -= o.pins
}

// do runs body under the lock as the named call, unless that is to fail.
func (o *object) do(call string, body func() error) error {
	f := o.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if o.closed {
		return f.breach("%s on a destroyed %s", call, o.kind)
	}
	if err := f.injected(call); err != nil {
		return err
	}
	return body()
}

func (f *Fabric) oneIn(n int) bool { return f.random.IntN(n) == 0 }

// A feed calls a function with events, in order, on a goroutine of its own.
type feed[T any] struct {
	f       *Fabric
	deliver func(T)
	queue   []T
	running bool
	stopped bool
	idle    sync.WaitGroup
}

func (d *feed[T]) push(event T) {
	if d.stopped {
		return
	}
	if d.queue = append(d.queue, event); !d.running {
		d.running = true
		d.idle.Go(d.run)
	}
}

func (d *feed[T]) run() {
	d.f.mu.Lock()
	defer d.f.mu.Unlock()
	for len(d.queue) > 0 && !d.stopped {
		event := d.queue[0]
		d.queue = slices.Delete(d.queue, 0, 1)
		d.f.mu.Unlock()
		d.deliver(event)
		d.f.mu.Lock()
	}
	d.running = false
}

// stop is called with the lock, and drops it while it waits.
func (d *feed[T]) stop() {
	d.stopped = true
	d.f.mu.Unlock()
	d.idle.Wait()
	d.f.mu.Lock()
}
