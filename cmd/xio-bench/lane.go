package main

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/goxio/goxio/xio"
)

// Reading the clock twice costs about as much as a whole small operation on shm, so when
// those overlap only one in sampleEvery is timed. It is prime, to visit every place in a batch.
const (
	sampleEvery = 61
	sampleBelow = 64 << 10
)

const maxLatency = time.Hour

// A pass is one stretch of work by all lanes, from idle to idle.
type pass struct {
	epoch   time.Time
	before  uint64 // operations that earlier passes completed
	stop    atomic.Bool
	running sync.WaitGroup

	mu        sync.Mutex
	latencies *hdrhistogram.Histogram
	failure   error // the first
}

func newPass() *pass {
	return &pass{latencies: hdrhistogram.New(1, int64(maxLatency), 3)}
}

func (p *pass) fail(err error) {
	p.stop.Store(true)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure == nil {
		p.failure = err
	}
}

// A lane is an ordered sequence of operations on one session. During a pass it belongs to
// its goroutine in the blocking style, and to the session's completions in the
// asynchronous one, so it needs no lock. Others read only progress.
type lane struct {
	plan
	id      uint32
	channel channel
	request *payload // or the memory that reads fill
	slots   []slot

	pass       *pass
	quota      uint64  // operations left to start
	idle       []*slot // waiting for a completion to start them
	inFlight   int
	untilTimed int
	timeEvery  int
	samples    []time.Duration // not yet in the pass's histogram

	started, completed, errors, corrupt uint64
	progress                            atomic.Uint64 // completed, a little late
}

// A slot carries one operation at a time.
type slot struct {
	lane    *lane
	start   func() error
	message xio.Message
	stamp   stamp
	timed   bool
	began   time.Duration
	ctx     context.Context
	cancel  context.CancelFunc // nil without a timeout
	plain   [1]xio.Segment
	stream  *xio.Stream // of this pass

	// For remote memory.
	index    uint32 // among the session's slots
	uses     uint64
	transfer [1]xio.Transfer
}

// A tally is what some lanes have done, over all their passes.
type tally struct {
	Started   uint64 `json:"started"`
	Completed uint64 `json:"completed"`
	Errors    uint64 `json:"errors"`
	Corrupt   uint64 `json:"corrupt"`
}

// tallyOf is for lanes that do not run.
func tallyOf(lanes []*lane) (t tally) {
	for _, l := range lanes {
		t = tally{t.Started + l.started, t.Completed + l.completed, t.Errors + l.errors, t.Corrupt + l.corrupt}
	}
	return t
}

func progressOf(lanes []*lane) (n uint64) {
	for _, l := range lanes {
		n += l.progress.Load()
	}
	return n
}

func newLanes(p plan, ch channel, request *payload, remote xio.Handle) (lanes []*lane) {
	for id := range p.lanes() {
		lanes = append(lanes, newLane(p, id, ch, request, remote))
	}
	return lanes
}

func newLane(p plan, id int, ch channel, request *payload, remote xio.Handle) *lane {
	l := &lane{plan: p, id: uint32(id), channel: ch, request: request, timeEvery: 1}
	if p.Depth > 1 && max(p.Size, p.ReplySize) < sampleBelow {
		l.timeEvery = sampleEvery
	}
	l.samples = make([]time.Duration, 0, 256)
	l.slots = make([]slot, int(p.Depth)/p.lanes())
	for i := range l.slots {
		s := &l.slots[i]
		s.lane, s.ctx, s.message.Data = l, context.Background(), request.data(0)
		s.index, s.transfer[0].Handle = uint32(id+i), remote
		if request.slots != nil {
			s.plain[0].Bytes = request.slots.Bytes()[int64(s.index)*p.Size:][:p.Size]
			copy(s.plain[0].Bytes, s.message.Data[0].Bytes)
		}
		if p.Style == styleAsync {
			s.start = ch.starter(s, p.Op)
		}
	}
	return l
}

// A schedule gives the times at which a lane's operations are due in an open loop.
// The zero schedule is a closed loop.
type schedule struct{ first, interval time.Duration }

// run starts the lane on up to quota operations, and does not wait.
func (l *lane) run(p *pass, quota uint64, due schedule) {
	l.pass, l.quota, l.untilTimed = p, quota, 1
	p.running.Add(1)
	if l.Style == styleBlocking {
		go l.block(&l.slots[0], due)
		return
	}
	// The first completion starts the other slots: from then on, one goroutine at a time does.
	l.idle = l.idle[:0]
	for i := range l.slots[1:] {
		l.idle = append(l.idle, &l.slots[1+i])
	}
	if !l.slots[0].launch() {
		l.finish()
	}
}

func (l *lane) block(s *slot, due schedule) {
	for at := due.first; ; at += due.interval {
		if due.interval > 0 && l.quota > 0 {
			l.pass.waitUntil(at)
		}
		if !s.prepare() {
			break
		}
		if due.interval > 0 {
			s.timed, s.began = true, at
		}
		s.account(l.channel.perform(s, l.Op))
	}
	if err := s.endStream(); err != nil {
		s.account(err)
	}
	l.finish()
}

// waitUntil spins through the last stretch, since a sleep may overrun by a millisecond.
func (p *pass) waitUntil(at time.Duration) {
	const overrun, stopCheck = 1200 * time.Microsecond, 50 * time.Millisecond
	for left := at - time.Since(p.epoch); left > 0 && !p.stop.Load(); left = at - time.Since(p.epoch) {
		if left > overrun {
			time.Sleep(min(left-overrun, stopCheck))
		} else {
			runtime.Gosched()
		}
	}
}

// prepare gives s the lane's next operation, if there is one.
func (s *slot) prepare() bool {
	l := s.lane
	if l.quota == 0 || l.pass.stop.Load() {
		return false
	}
	if l.Verify {
		s.restamp()
	}
	if s.plain[0].Bytes != nil {
		s.rewrite()
	}
	l.quota--
	l.started++
	l.untilTimed--
	if s.timed = l.untilTimed == 0; s.timed {
		l.untilTimed, s.began = l.timeEvery, time.Since(l.pass.epoch)
	}
	if l.Timeout > 0 {
		s.beginTimeout()
	}
	return true
}

func (s *slot) restamp() {
	if l := s.lane; l.isRemote() {
		// Accesses have no order, so each slot counts for itself.
		s.stamp, s.message.Data = stamp{s.index, s.uses}, nil
		s.uses++
	} else {
		s.stamp = stamp{l.id, l.started}
		s.message.Data = l.request.data(s.stamp.window())
	}
	s.message.Header = s.stamp.append(s.message.Header[:0])
}

// launch starts the next operation on s, and reports whether a completion will follow.
func (s *slot) launch() bool {
	if !s.prepare() {
		return false
	}
	s.lane.inFlight++
	if err := s.start(); err != nil {
		s.refused(err)
		return false
	}
	return true
}

// refused takes back an operation that found the send queue full, since a completion will
// make room. So the depth is as much as the library accepts.
func (s *slot) refused(err error) {
	l := s.lane
	if l.inFlight--; l.inFlight == 0 || !errors.Is(err, xio.ErrFull) {
		s.account(err)
		return
	}
	s.endTimeout()
	l.quota, l.started, s.uses = l.quota+1, l.started-1, s.uses-1
	l.idle = append(l.idle, s)
}

// complete ends an asynchronous operation and starts the next.
func (s *slot) complete(err error) {
	l := s.lane
	l.inFlight--
	s.account(err)
	for s.launch() && len(l.idle) > 0 {
		last := len(l.idle) - 1
		s, l.idle = l.idle[last], l.idle[:last]
	}
	if l.inFlight == 0 {
		l.finish()
	}
}

// check looks at the reply to s's operation.
func (s *slot) check(header []byte, data []xio.Segment) {
	if s.lane.Verify {
		s.verify(header, data)
	}
}

func (s *slot) verify(header []byte, data []xio.Segment) {
	if got, ok := parseStamp(header); !ok || got != s.stamp || !got.matches(data, s.lane.ReplySize) {
		s.lane.corrupt++
	}
}

func (s *slot) account(err error) {
	l := s.lane
	if s.endTimeout(); err != nil {
		l.errors++
		l.pass.fail(err)
		return
	}
	l.completed++
	if s.timed {
		l.samples = append(l.samples, time.Since(l.pass.epoch)-s.began)
		l.progress.Store(l.completed)
		if len(l.samples) == cap(l.samples) {
			l.flushSamples()
		}
	}
}

func (l *lane) flushSamples() {
	l.pass.mu.Lock()
	defer l.pass.mu.Unlock()
	for _, sample := range l.samples {
		_ = l.pass.latencies.RecordValue(int64(min(sample, maxLatency))) // It is in range.
	}
	l.samples = l.samples[:0]
}

func (l *lane) finish() {
	l.flushSamples()
	l.progress.Store(l.completed)
	l.pass.running.Done()
}
