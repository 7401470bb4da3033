package admission

import (
	"errors"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/mempool"
)

// hugeMessage is the size beyond which a request needs a promise. Those keep huge requests
// that have yet to arrive to half the pool, so that peers that announce them and send nothing
// hold up no smaller one. A throttle, if any, does that instead.
const hugeMessage = 64 << 20

// A Throttle bounds the requests that any number of peers hold. The zero Throttle has no limits.
type Throttle struct {
	places budget.Budget
	// Its own reserve keeps what one kind of peer holds from stopping another.
	reserve budget.Budget
}

// SetLimits changes the limits. Zero is none.
func (t *Throttle) SetLimits(messages, bytes int64) {
	t.reserve.SetLimits(1, 0)
	t.places.SetLimits(messages, bytes)
}

// Usage returns what is held now.
func (t *Throttle) Usage() budget.Usage { return t.places.Usage() }

// A Claim is what one message holds. The zero Claim holds nothing.
type Claim struct {
	size     int64
	pooled   int64 // what it has of the pool
	throttle *budget.Share
	promise  *budget.Share
	reserve  *budget.Share
	entered  bool
	pressing bool
	held     bool // in Gate.held
	spare    bool // it entered before it could start
}

// Entered reports whether the message has passed the throttle.
func (c *Claim) Entered() bool { return c.entered }

// Due reports whether it passed as one that can start, and so must.
func (c *Claim) Due() bool { return c.entered && !c.spare }

// A Wait names what a gate's message is queued for.
type Wait uint8

// The waits.
const (
	Nothing Wait = iota
	ForThrottle
	ForHeldBytes
	ForPromise
	ForPool
)

// A Gate admits the requests, or the replies, of one peer. One message at a time can wait
// at it. Its owner locks it.
type Gate struct {
	memory  *Memory
	wake    func()
	replies bool
	held    budget.Usage // large payloads that no throttle counts

	throttle         *Throttle
	places           *budget.Share
	spare, parked    int64 // of its places
	promise, reserve *budget.Share

	waiter  *Claim
	waitsOn Wait
	pool    *PoolWait
}

// NewGate returns a gate without a throttle. wake says that a wait may be over, and must only signal.
func NewGate(memory *Memory, replies bool, maxHeld int64, wake func()) Gate {
	return Gate{memory: memory, wake: wake, replies: replies, held: budget.Usage{MaxBytes: maxHeld}}
}

// SetThrottle applies t, which may be nil, to the messages that have yet to enter.
func (g *Gate) SetThrottle(t *Throttle) {
	if t == g.throttle {
		return
	}
	g.StopWaiting(g.waiter)
	g.Park(false)
	if g.throttle, g.places, g.reserve, g.spare = t, nil, nil, 0; t != nil {
		g.places = t.places.NewShare(g.wake)
	}
}

// Throttle returns what SetThrottle set.
func (g *Gate) Throttle() *Throttle { return g.throttle }

// Held returns the large payloads that no throttle counts.
func (g *Gate) Held() int64 { return g.held.Bytes }

// Waiting returns what a message waits for here.
func (g *Gate) Waiting() Wait { return g.waitsOn }

// Busy reports whether a message other than c's waits here.
func (g *Gate) Busy(c *Claim) bool { return g.waiter != nil && g.waiter != c }

// Enter admits a message that can start, or has it wait in place of any other.
func (g *Gate) Enter(c *Claim, size int, large bool) bool {
	if c.entered {
		g.promote(c)
		return true
	}
	if g.Busy(c) {
		g.StopWaiting(g.waiter)
	}
	switch c.size = int64(size); {
	case g.places != nil:
		if !g.places.Request(c.size, 0) {
			return g.wait(c, ForThrottle)
		}
		c.throttle = g.places
	case large && !g.hold(c):
		return g.wait(c, ForHeldBytes)
	}
	if c.entered = true; g.waiter != nil {
		g.waiter, g.waitsOn = nil, Nothing
	}
	return true
}

// EnterEarly admits a message that cannot start yet, if there is room to spare. It never waits.
// It is pressing if an answer that somebody waits for may be behind it.
func (g *Gate) EnterEarly(c *Claim, size int, large, pressing bool) bool {
	c.pressing = pressing
	if g.StopWaiting(c); c.entered {
		return true
	}
	switch c.size = int64(size); {
	case g.places != nil:
		if !g.places.TrySpare(c.size, pressing) {
			return false
		}
		c.throttle = g.places
		g.spare++
	case large && !g.hold(c):
		return false
	}
	c.entered, c.spare = true, true
	return true
}

func (g *Gate) hold(c *Claim) bool {
	if c.held = g.held.Admits(c.size); c.held {
		g.held.Add(1, c.size)
	}
	return c.held
}

func (g *Gate) promote(c *Claim) {
	if !c.spare {
		return
	}
	if c.spare = false; c.throttle != nil && c.throttle == g.places {
		if g.spare--; g.parked > g.spare {
			g.Park(true)
		}
	}
	if c.pooled > 0 {
		g.memory.early.Add(-c.pooled)
	}
}

// Demote is for a message that entered early, was about to start, and must wait after all.
func (g *Gate) Demote(c *Claim) {
	if !c.Due() {
		return
	}
	if c.spare = true; c.throttle != nil && c.throttle == g.places {
		g.spare++
	}
	g.memory.early.Add(c.pooled)
}

// HasEarly reports whether any message has entered the throttle early, and has yet to start.
func (g *Gate) HasEarly() bool { return g.spare > 0 }

// Park tells the throttle whether the messages that entered early are stuck for now.
func (g *Gate) Park(stuck bool) {
	var parked int64
	if stuck {
		parked = g.spare
	}
	if parked != g.parked {
		g.parked = parked
		g.places.Park(parked)
	}
}

// Allocate returns n bytes for a message that has entered, or nil if it must wait. One that
// can start gets the pool or the reserve, whichever comes first.
func (g *Gate) Allocate(c *Claim, n int) (*mempool.Buffer, error) {
	if c.spare {
		return g.allocateEarly(c, n), nil
	}
	if g.Busy(c) {
		g.StopWaiting(g.waiter)
	}
	if g.needsPromise(c) {
		if g.promise == nil {
			g.promise = g.memory.promises.NewShare(g.wake)
		}
		if !g.promise.Request(c.size, 0) {
			g.wait(c, ForPromise)
			return nil, nil
		}
		c.promise, g.waiter, g.waitsOn = g.promise, nil, Nothing
	}
	buffer, err := g.memory.Get(n, &g.pool, g.wake)
	if err != nil && !errors.Is(err, mempool.ErrTooLarge) { // padding may take a message past the pool's limit
		g.StopWaiting(c)
		return nil, err
	}
	if buffer == nil {
		if g.wait(c, ForPool); !g.reserveShare().Request(0, 0) {
			return nil, nil
		}
		// The reserve goes with the message, not the buffer: one that is sent on is held until
		// an ack, which may be behind the next message.
		buffer, c.reserve = Heap(n), g.reserve
	} else {
		g.pooled(c, n)
	}
	g.StopWaiting(c)
	return buffer, nil
}

func (g *Gate) pooled(c *Claim, n int) {
	c.pooled = int64(n)
	g.memory.arrivals.Add(1)
}

func (g *Gate) needsPromise(c *Claim) bool {
	return c.size > hugeMessage && c.promise == nil && c.throttle == nil && !g.replies
}

func (g *Gate) allocateEarly(c *Claim, n int) (buffer *mempool.Buffer) {
	if g.memory.early.Add(int64(n)) <= g.memory.part {
		buffer, _ = g.memory.pool.TryGet(n) // it asks again when it can start
	}
	if buffer == nil {
		g.memory.early.Add(-int64(n))
	} else {
		g.pooled(c, n)
	}
	if buffer == nil && c.pressing {
		return Heap(n)
	}
	return buffer
}

func (g *Gate) reserveShare() *budget.Share {
	if g.reserve == nil {
		reserve := g.memory.requestReserve
		if g.replies {
			reserve = g.memory.replyReserve
		} else if g.throttle != nil {
			reserve = &g.throttle.reserve
		}
		g.reserve = reserve.NewShare(g.wake)
	}
	return g.reserve
}

func (g *Gate) wait(c *Claim, on Wait) bool {
	g.waiter, g.waitsOn = c, on
	return false
}

// StopWaiting takes c's message out of whatever queue it is in.
func (g *Gate) StopWaiting(c *Claim) {
	if g.waiter != c {
		return
	}
	switch g.waitsOn {
	case ForThrottle:
		g.places.Cancel()
	case ForPromise:
		g.promise.Cancel()
	case ForPool:
		Stop(&g.pool)
		g.reserve.Cancel()
	}
	g.waiter, g.waitsOn = nil, Nothing
}

// Arrived says that the message's data is there.
func (c *Claim) Arrived() {
	if c.promise != nil {
		c.promise.Release(c.size)
		c.promise = nil
	}
}

// Leave gives back all that c holds.
func (g *Gate) Leave(c *Claim) {
	g.StopWaiting(c)
	g.promote(c)
	c.Arrived()
	if c.reserve != nil {
		c.reserve.Release(0)
	}
	if c.throttle != nil {
		c.throttle.Release(c.size)
	}
	if c.pooled > 0 {
		g.memory.arrivals.Add(-1)
	}
	if c.held {
		g.held.Add(-1, -c.size)
	}
	*c = Claim{}
}
