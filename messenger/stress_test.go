package messenger_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

var stressSeeds = flag.Int("stress-seeds", 2, "how many seeds TestStressSeeds runs")

const (
	typeQueued = iota + 1
	typeFast
	typeAnswer
)

// A workload is a mix of operations, in the manner of Ceph's messenger tests.
type workload struct {
	name             string
	server, client   messenger.Policy
	drop, fault      int  // in a hundred operations
	peers, mayBeLost bool // peers: every node dials and is dialled
}

var workloads = []workload{
	{name: "stateful", server: messenger.StatefulServer(), client: messenger.LosslessClient(), fault: 5},
	{name: "lossy", server: messenger.StatelessServer(), client: messenger.LossyClient(), drop: 5, fault: 3, mayBeLost: true},
	{name: "peers", server: messenger.LosslessPeer(), fault: 5, peers: true},
	{name: "peers that drop", server: messenger.LosslessPeerReuse(), drop: 8, fault: 3, peers: true, mayBeLost: true},
}

// A ledger has what happened to each message, at both ends.
type ledger struct {
	t     *testing.T
	noise []byte

	mu       sync.Mutex
	sentOn   []*messenger.Conn
	handled  []int
	outcomes [][]error
	newest   map[[2]*messenger.Conn]uint64
	open     int
}

func (g *ledger) payload(n uint64) []byte {
	size := n * 7919 % 3000
	if n%20 == 0 {
		size *= 40
	}
	return g.noise[n%100:][:size]
}

func (g *ledger) handle(in *messenger.Received) {
	if in.Type == typeAnswer { // on msgr2, the answer to a cancelled call is a message like any other
		return
	}
	n := numberOf(in)
	if !bytes.Equal(in.DataBytes(), g.payload(n)) {
		g.t.Errorf("message %d is corrupt", n)
	}
	g.mu.Lock()
	g.handled[n]++
	if pair := [2]*messenger.Conn{g.sentOn[n], in.Conn()}; in.Tid == 0 && in.Type == typeQueued {
		if n < g.newest[pair] {
			g.t.Errorf("message %d came after %d", n, g.newest[pair])
		}
		g.newest[pair] = n
	}
	g.mu.Unlock()
	if in.Tid != 0 {
		_ = in.Reply(messenger.Message{Type: typeAnswer, Front: in.Front, Data: in.Data}) // the caller checks
	}
}

func (g *ledger) send(ctx context.Context, c *messenger.Conn, random *rand.Rand) {
	g.mu.Lock()
	n := uint64(len(g.sentOn))
	g.sentOn, g.handled, g.outcomes = append(g.sentOn, c), append(g.handled, 0), append(g.outcomes, nil)
	g.open++
	g.mu.Unlock()
	msg := numbered(n, 0)
	msg.Type, msg.Data = typeQueued+uint16(random.IntN(2)), xio.Plain(g.payload(n))
	end := func(err error) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.outcomes[n] = append(g.outcomes[n], err)
		g.open--
	}
	op := messenger.Op{OnReceipt: end}
	if random.IntN(2) == 0 {
		op = messenger.Op{OnReply: func(reply *messenger.Received, err error) {
			if err == nil && (numberOf(reply) != n || !bytes.Equal(reply.DataBytes(), g.payload(n))) {
				g.t.Errorf("call %d got another's answer", n)
			}
			end(err)
		}}
		if random.IntN(10) == 0 {
			var cancel func()
			ctx, cancel = context.WithCancel(ctx)
			defer cancel()
		}
	}
	if err := c.Start(ctx, msg, op); err != nil {
		end(err)
	}
}

func (g *ledger) settled() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.open <= 0
}

// audit checks that each message ended once, and that what its sender was told is true.
func (g *ledger) audit(mayBeLost bool) {
	done := 0
	for n, outcomes := range g.outcomes {
		err, handled := errors.Join(outcomes...), g.handled[n]
		notSent, unknown := errors.Is(err, messenger.ErrNotSent), errors.Is(err, messenger.ErrOutcomeUnknown)
		switch {
		case len(outcomes) != 1 || handled > 1 || err == nil && handled == 0 || notSent && handled > 0 || err != nil && notSent == unknown:
			g.t.Errorf("message %d was handled %d times, and its sender was told %v", n, handled, outcomes)
		case err == nil:
			done++
		case !mayBeLost && !errors.Is(err, context.Canceled):
			g.t.Errorf("message %d failed: %v", n, err)
		}
	}
	if done < len(g.outcomes)/10 {
		g.t.Errorf("only %d of %d messages were done", done, len(g.outcomes))
	}
}

func (w workload) run(t *testing.T, l *lab, seed uint64) {
	const servers, clients, operations = 3, 4, 600
	random := rand.New(rand.NewPCG(seed, 0))
	l.sockets.wanted = true
	g := &ledger{t: t, noise: transporttest.Noise(1 << 17), newest: make(map[[2]*messenger.Conn]uint64)}
	spec := nodeSpec{Config: messenger.Config{SendQueue: 16, Dispatcher: messenger.Dispatcher{
		Message: g.handle,
		Fast: func(in *messenger.Received) bool {
			if in.Type == typeFast {
				g.handle(in)
			}
			return in.Type == typeFast
		},
	}}, policy: new(w.server.WithThrottle(8, 256<<10))}
	var targets, senders []*node
	for i := range int64(servers) {
		targets = append(targets, l.start(entity.OSD(i), spec))
	}
	if spec.policy, senders = &w.client, targets; !w.peers {
		senders = nil
		for i := range int64(clients) {
			senders = append(senders, l.start(entity.Client(i), spec))
		}
	}
	for range operations {
		from, to := senders[random.IntN(len(senders))], targets[random.IntN(len(targets))]
		switch dice := random.IntN(100); {
		case dice < w.drop/2:
			to.MarkDownAll()
		case dice < w.drop:
			from.MarkDown(to.peer)
		case dice < w.drop+w.fault:
			l.cut(from, to)
			faults := []xiotest.Faults{{}, {Delay: 5 * time.Millisecond}, {CorruptEvery: 100_000}, {Stall: true}, {Refuse: true}}
			l.faults(from, to, faults[random.IntN(len(faults))])
			time.AfterFunc(50*time.Millisecond, func() { l.faults(from, to, xiotest.Faults{}) })
		case dice < 75:
			g.send(l.ctx, from.conn(to), random)
		default:
			time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
		}
	}
	l.eventually("every message has its outcome", g.settled)
	for _, n := range targets {
		l.eventually("the throttles are empty", func() bool {
			return n.throttle(entity.TypeOSD).Messages+n.throttle(entity.TypeClient).Messages == 0
		})
	}
	for _, n := range append(senders, targets...) {
		n.kill()
	}
	g.audit(w.mayBeLost)
}

func TestStress(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			each := eachWire
			if w.mayBeLost { // there a receipt must mean "handled"
				each = eachTransport
			}
			each(t, func(t *testing.T, l *lab) { w.run(t, l, 0) })
		})
	}
}

func TestStressSeeds(t *testing.T) {
	for _, w := range workloads {
		for seed := range uint64(*stressSeeds) {
			t.Run(fmt.Sprint(w.name, "/", seed+1), func(t *testing.T) {
				inMemory(t, func(t *testing.T, l *lab) { w.run(t, l, seed+1) })
			})
		}
	}
}
