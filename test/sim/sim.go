// Package sim runs the real engine, sessions and nexuses in a world that one seed decides.
//
// A run has four phases. In the storm, both ends of several sessions send while links are
// cut, corrupted and stalled, calls are cancelled and endpoints restart. Then the network
// heals, and everything must drain. Then comes a trial of one rule of flow control, in which
// whatever can end must, in a bounded time. Last, every session closes and nothing may be left.
// All along, a record of each message is held against what the library reports. Half the
// sessions use the engine as package xio does, and half as the messenger does.
//
//	go test ./test/sim -run TestSeeds -sim.seeds 1-100000
//	go test ./test/sim -run TestSeeds -sim.seeds 42 -sim.log
package sim

import (
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/test/sim/virtual"
)

// The timeouts are short, because idle links cost events.
const (
	peerTimeout      = 400 * time.Millisecond
	handshakeTimeout = 300 * time.Millisecond
	maxBackoff       = 100 * time.Millisecond
	stallTimeout     = 20 * time.Millisecond
	// aftermath is how long after the storm a link may still fail from it.
	aftermath = 2 * (peerTimeout + handshakeTimeout)
	lull      = 2200 * time.Millisecond
	patience  = 20 * time.Second
)

// A Result says what a run did.
type Result struct {
	// Counts has "messages" (handled), "faults" (that struck), and each kind of thing that happened.
	Counts map[string]int
	// Digest covers every byte written and every outcome, and their times.
	Digest uint64
}

type world struct {
	*virtual.Clock
	Result
	log *trace.Log

	storm     time.Duration
	healedAt  time.Duration // 0 during the storm
	latency   time.Duration
	endpoints []*endpoint // with the dead ones
	ports     []*port
	ends      []*end
	taps      []*tap
	traps     []trap
	buffers   int // made by newBuffer, and not yet freed
	depth     int // of pauses
	tids      uint64
	trial     string // under way
}

// A violation is a broken promise. It unwinds the run.
type violation string

// Run runs one seed, and traces it to log unless that is nil. Given a rule, it runs only the trial of that.
func Run(seed uint64, rule string, log io.Writer) (result Result, err error) {
	w := &world{Clock: virtual.NewClock(seed), Result: Result{Counts: map[string]int{}}}
	if log != nil {
		if w.log, err = trace.New(trace.NewLogger(log, trace.Level).WithOptions(zap.WithClock(logClock{w}))); err != nil {
			return result, err
		}
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("seed %d, at %v: %s", seed, w.Now(), cause)
		default:
			err = fmt.Errorf("seed %d, at %v: panic: %v\n%s", seed, w.Now(), cause, debug.Stack())
		}
		result = w.Result
	}()
	w.run(rule)
	return result, nil
}

func (w *world) run(rule string) {
	w.storm = pick(w, 50*time.Millisecond, 300*time.Millisecond, time.Second, 3*time.Second)
	w.latency = pick(w, 20*time.Microsecond, 300*time.Microsecond, 2*time.Millisecond)
	if rule == "" {
		w.runStorm()
		w.runTrial(pick(w, trials...))
	} else {
		i := slices.IndexFunc(trials, func(t trial) bool { return t.rule == rule })
		w.require(i >= 0, "there is no trial of %q", rule)
		w.healedAt = w.Now()
		w.runTrial(trials[i])
	}
	w.await("draining after the trial", w.drained)
	w.trial = ""
	w.closeAll()
}

func (w *world) runStorm() {
	for i := range pick(w, 2, 2, 3) {
		w.start(string(rune('a'+i)), nil)
	}
	for range 1 + w.Rand.IntN(5) {
		w.After(w.UpTo(w.storm/20), w.openSession)
	}
	w.planStorm()
	w.Run(w.storm)

	w.log.Trace("sim: healed")
	w.healedAt, w.traps = w.Now(), nil
	w.burst()
	w.await("draining", w.drained)
	if w.OneIn(4) { // long enough for idle sessions to give back what they grew
		w.Run(lull)
	}
	w.burst()
	w.await("draining again", w.drained)
}

func (w *world) closeAll() {
	for _, e := range w.ends {
		if e.dials || w.OneIn(3) {
			w.After(w.UpTo(4*w.latency), e.close)
		}
	}
	w.await("closing", w.deserted)
	for _, e := range w.ends {
		e.checkHistory()
	}
	w.checkStreams()
	for _, ep := range w.endpoints {
		_ = ep.Pool.Close() // it cannot fail
	}
}

// await lets time pass until problem has nothing to report.
func (w *world) await(phase string, problem func() string) {
	start := w.Now()
	for step := 20 * time.Millisecond; ; step += step / 2 {
		w.Run(step)
		left := problem()
		if left == "" {
			return
		}
		w.require(w.Now()-start < patience, "stuck %s: %s", phase, left)
	}
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		if w.trial != "" {
			format = "in the trial of " + w.trial + ", " + format
		}
		panic(violation(fmt.Sprintf(format, args...)))
	}
}

// pause lets the rest of the world run, as if this goroutine had lost its core for up to limit.
func (w *world) pause(limit time.Duration) {
	if w.depth < 3 {
		w.depth++
		w.Run(w.UpTo(limit))
		w.depth--
	}
}

// record adds to the digest.
func (w *world) record(p []byte) {
	w.Digest = (w.Digest^uint64(w.Now())^uint64(wire.Checksum(0, p))<<32)*0x100000001b3 + 1
}

func pick[T any](w *world, choices ...T) T { return choices[w.Rand.IntN(len(choices))] }

// logClock stamps the log with virtual time.
type logClock struct{ w *world }

func (c logClock) Now() time.Time                       { return c.w.Epoch().Add(c.w.Now()) }
func (logClock) NewTicker(d time.Duration) *time.Ticker { return time.NewTicker(d) }
