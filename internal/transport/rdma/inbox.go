package rdma

import (
	"time"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/ring"
)

const shrinkAfter = time.Second // without starving

// An inbox holds the packets that have not been read, and sizes the window of link credits.
type inbox struct {
	credits   *linkCredits
	receives  *receiveQueue
	extra     *budget.Budget // pays for a window above baseWindow
	maxWindow int
	landings  *landings

	packets   ring.Ring[packet]
	standing  int // receives that are reserved beside the window
	starvedAt time.Time
}

// A packet is a received slot, of which unread is left.
type packet struct {
	slot   slot
	unread []byte
	after  uint64 // the piece that must land first, or 0
}

// open posts the first receives, for which the offer gives link credits.
func (in *inbox) open() error {
	if err := in.receives.reserve(baseWindow+controlReceives, true); err != nil {
		return err
	}
	in.standing, in.credits.window, in.credits.outstanding = controlReceives, baseWindow, baseWindow
	return in.receives.post()
}

// expectReadyPackets sets their receive aside.
func (in *inbox) expectReadyPackets() error {
	if in.standing == controlReceives {
		if err := in.receives.reserve(readyReceives, false); err != nil {
			return err
		}
		in.standing += readyReceives
	}
	return in.receives.post()
}

func (in *inbox) empty() bool { return in.packets.Len() == 0 }

func (in *inbox) readable() bool {
	return !in.empty() && in.packets.At(in.packets.First()).after <= in.landings.landed()
}

// spent reports whether nothing that has arrived is still to be read.
func (in *inbox) spent() bool { return in.empty() || in.landings.cut && !in.readable() }

// add takes a data packet. If its sender starved, the window doubles as far as memory allows.
func (in *inbox) add(p packet, starved bool) {
	if in.packets.Push(p); !starved {
		return
	}
	in.starvedAt = time.Now()
	c := in.credits
	for n := min(c.window, in.maxWindow-c.window); n > 0 && in.extra.TryAcquire(slotSize); n-- {
		if in.receives.reserve(1, false) != nil {
			in.extra.Release(slotSize)
			return
		}
		c.window++
		c.owed++
	}
}

func (in *inbox) read(p []byte) (n int) {
	for n < len(p) && in.readable() {
		first := in.packets.At(in.packets.First())
		copied := copy(p[n:], first.unread)
		n += copied
		if first.unread = first.unread[copied:]; len(first.unread) == 0 {
			in.pop()
		}
	}
	return n
}

// pop drops the oldest packet. Keepalives bring an idle link's window down.
func (in *inbox) pop() {
	s := in.packets.Pop().slot
	if in.credits.window > baseWindow && in.empty() && time.Since(in.starvedAt) > shrinkAfter {
		in.shrink()
	} else {
		in.credits.owed++
	}
	in.receives.recycle(s)
}

func (in *inbox) shrink() {
	in.credits.window--
	in.receives.unreserve(1)
	in.extra.Release(slotSize)
}

func (in *inbox) close() {
	for in.credits.window > baseWindow {
		in.shrink()
	}
	in.receives.unreserve(in.credits.window + in.standing)
	for !in.empty() {
		in.receives.recycle(in.packets.Pop().slot)
	}
}
