package messenger_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

var livenessSeeds = flag.Int("liveness-seeds", 10, "how many seeds TestLiveness runs")

// What the server of TestLiveness does with a message.
const (
	typeRead     = iota + 1 // a large reply
	typeWrite               // a small one, after a while
	typeCallBack            // it calls the client first
	typeLock                // it waits for a later unlock
	typeUnlock
)

// TestLiveness runs whole messengers on virtual time. The seed decides the settings, the load and
// the faults. Once those stop, every call must end, beside clients that take no reply.
func TestLiveness(t *testing.T) {
	for seed := range uint64(*livenessSeeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onVirtualWires(t, func(_ *testing.T, l *lab) { l.runLiveness(rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func someTightSpec(random *rand.Rand) (spec nodeSpec) {
	spec.pool.Limit, spec.SendQueue = oneOf[int64](random, 256<<10, 1<<20, 1<<30), oneOf(random, 1, 16, 0)
	spec.endpoint = xio.Config{
		SendQueueBytes: oneOf[int64](random, 64<<10, 1<<20, 0), MaxHeldBytes: oneOf[int64](random, 1, 256<<10),
		MaxCalls: oneOf(random, 4, 0), MaxBackoff: 50 * time.Millisecond,
	}
	return spec
}

func (l *lab) runLiveness(random *rand.Rand) {
	const large, storm, limit = 100 << 10, 200 * time.Millisecond, 10 * time.Second
	unlocked := make(chan struct{})
	spec, policy := someTightSpec(random), messenger.StatefulServer().WithThrottle(oneOf[int64](random, 8, 0), oneOf[int64](random, 1<<20, 0))
	spec.policy, spec.Workers = &policy, oneOf(random, 4, 0)
	spec.Dispatcher.Message = func(in *messenger.Received) {
		switch in.Type {
		case typeWrite:
			time.Sleep(time.Millisecond)
		case typeCallBack:
			l.call(in.Conn(), numbered(0, large), limit)
		case typeLock:
			<-unlocked
		case typeUnlock:
			close(unlocked)
		}
		answering(map[bool]int{true: large}[in.Type == typeRead])(in)
	}
	if random.IntN(2) == 0 {
		spec.Dispatcher.Fast = func(*messenger.Received) bool { return false }
	}
	server := l.start(entity.OSD(0), spec)

	var clients []*node
	connect := func(spec nodeSpec) *messenger.Conn {
		n := l.start(entity.Client(int64(len(clients))), spec)
		n.SetDefaultPolicy(messenger.LosslessClient())
		clients = append(clients, n)
		l.faults(n, server, xiotest.Faults{Delay: oneOf(random, 0, time.Millisecond), Buffer: oneOf(random, 4<<10, 0)})
		return n.connect(server)
	}
	var callers sync.WaitGroup
	call := func(c *messenger.Conn, after time.Duration, kind uint16, size int) {
		callers.Go(func() {
			msg := numbered(0, size)
			msg.Type = kind
			time.Sleep(after)
			l.call(c, msg, limit)
		})
	}
	someTime := func() time.Duration { return time.Duration(random.Int64N(int64(storm))) }

	var hoarders []*hoarder
	for range 2 {
		c := connect(nodeSpec{endpoint: xio.Config{MaxHeldBytes: 1, MaxBackoff: 50 * time.Millisecond}})
		hoarders = append(hoarders, l.hoard(c, 30, messenger.Message{Type: typeRead}))
	}
	flooder, nester, locker := connect(someTightSpec(random)), connect(someTightSpec(random)), connect(someTightSpec(random))
	for range 30 {
		call(flooder, someTime(), oneOf[uint16](random, typeRead, typeWrite), oneOf(random, 0, 4<<10, large))
		call(nester, someTime()/100, typeCallBack, 100)
	}
	call(locker, 0, typeLock, large)
	if l.onMsgr2() { // which handles the calls of one connection one at a time
		locker = connect(nodeSpec{})
	}
	call(locker, storm, typeUnlock, 0)
	for range 6 {
		victim := oneOf(random, clients...)
		time.AfterFunc(someTime(), func() { l.cut(victim, server) })
	}

	callers.Wait()
	l.call(connect(nodeSpec{}), numbered(0, large), time.Second)
	for _, h := range hoarders {
		h.release()
		l.eventually("a hoarder has all its replies", func() bool { return h.seen() == 30 })
	}
}
