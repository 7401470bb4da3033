package session

import (
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session/internal/stripe"
)

// This file joins stripes to the session.

var errUnlikeStripe = errors.New("the link is not of the same kind as the one in use")

func (p *parts) Stripes() *stripe.Set { return p.stripes }

// useStripes needs a connection in use.
func (s *machine) useStripes() *stripe.Set {
	if s.stripes == nil {
		s.stripes = stripe.New(s.cfg, (*parts)(s), s.conns.inUse.outlet, s.log)
		if s.useMemory().Stripe(s.stripes); s.streams != nil {
			s.streams.Stripe(s.stripes)
		}
	}
	return s.stripes
}

// dialStripes is for the dialling end of a connection that has just been bound.
func (c *connection) dialStripes() {
	s, id := c.s, &c.s.identity
	if !c.Link().Stripes || s.closing.begun {
		return
	}
	if addrs := s.route.Beside(); len(addrs) > 0 {
		key := core.LinkKey{Credentials: id.dial.Credentials, Own: id.dial.OwnLink, Fresh: id.peer.Incarnation}
		s.useStripes().Dial(addrs, key, wire.Join{Token: id.token, Epoch: id.epoch})
	}
}

func (t *table) serveJoin(ch core.Channel, f wire.Frame) error {
	var join wire.Join
	if err := f.Decode(&join); err != nil {
		return err
	}
	err := errUnknownSession
	if s := t.find(join.Token); s != nil {
		defer s.lock().UnlockAndFlush()
		if c := s.conns.inUse; c != nil && c.Link().Stripes && join.Epoch == s.identity.epoch && s.mayResume(ch.Link()) == nil {
			err = s.useStripes().Accept(ch, &join)
		}
	}
	if err != nil {
		ch.Close(wire.Farewell{Code: wire.CodeFault, Reason: wire.Text(err.Error())})
	}
	return nil
}

// MayJoin keeps stripes to the transport of the connection in use, and so to its encryption.
func (p *parts) MayJoin(link *core.LinkInfo) error {
	if inUse := p.conns.inUse.Link(); !link.Stripes || link.Remote.Scheme != inUse.Remote.Scheme || link.Checksums != inUse.Checksums {
		return errUnlikeStripe
	}
	return (*machine)(p).mayResume(link)
}

func (p *parts) Connect(st *stripe.Stripe) core.Stream { return &stripeConnection{(*machine)(p), st} }

func (p *parts) Left(st *stripe.Stripe, cause error) { p.memory.Prune(st, cause) }

func (p *parts) Serve(ask *wire.Ask) (mempool.Segment, error) {
	switch {
	case ask.Source != wire.FromStreams:
		return p.lanes.Serve(ask)
	case p.streams == nil:
		return mempool.Segment{}, wire.Violation("an ask for a parcel, and there are no streams")
	}
	return p.streams.Serve(ask)
}

// receiveStripe takes a stripe frame or a piece on the connection in use.
func (c *connection) receiveStripe(f wire.Frame, turn *core.Turn) error {
	if !c.Link().Stripes {
		return wire.Violation("striping, which was not agreed")
	}
	return c.s.receiveOn(c.s.useStripes().Main(), f, turn)
}

func (s *machine) receiveOn(st *stripe.Stripe, f wire.Frame, turn *core.Turn) error {
	if err := st.Receive(f); err != nil || !st.Up() || !f.IsPiece() || s.streams == nil {
		return err
	}
	if err := s.streams.Proceed(turn); err != nil {
		s.conns.inUse.outlet.Channel.Fail(err) // which brought the records
	} else {
		s.conns.inUse.checkDrained()
	}
	return nil
}

// A stripeConnection is a stripe as its nexus sees it.
type stripeConnection struct {
	s      *machine
	stripe *stripe.Stripe
}

func isRemote(f wire.Frame) bool {
	return f.Type() == wire.TypeRemote || f.Type() == wire.TypeChunk && f.Has(wire.FlagRemote)
}

func (c *stripeConnection) Ready() {
	defer c.s.lock().UnlockAndFlush()
	c.stripe.Ready()
}

func (c *stripeConnection) Receive(frames []byte, loan *mempool.Buffer, turn *core.Turn) (err error) {
	s, st := c.s, c.stripe
	if loan != nil {
		loan.Release()
	}
	x := s.lock()
	defer x.UnlockAndFlush()
	s.lanes.Touch()
	x.In.Begin(turn)
	for len(frames) > 0 && err == nil {
		f := wire.Frame(frames)
		if frames = frames[min(f.Size(), len(frames)):]; isRemote(f) && st.Up() {
			err = s.memory.Branch(st).Receive(f)
		} else {
			err = s.receiveOn(st, f, turn)
		}
	}
	if !x.Carries(&s.lanes) {
		s.lanes.Settle(false)
	}
	return err
}

func (c *stripeConnection) Land(f wire.Frame) (to mempool.Segment, verify bool, err error) {
	defer c.s.lock().Unlock()
	if !isRemote(f) || !c.stripe.Up() {
		return c.stripe.Landing(f)
	}
	if to, err = c.s.memory.Branch(c.stripe).Landing(f); err != nil {
		return mempool.Segment{}, false, err
	}
	to.Buffer.Retain()
	return to, c.stripe.Link.Checksums, nil
}

func (c *stripeConnection) Output(b *core.Batch) (more bool) {
	defer c.s.lock().Unlock()
	return c.stripe.Up() && c.stripe.Output(b, c.s.memory.Branch(c.stripe).Output)
}

func (*stripeConnection) Remind() {}

func (c *stripeConnection) Lost(cause error, farewell *wire.Farewell) {
	(*parts)(c.s).Locked(func() { c.stripe.Lost(cause, farewell != nil) })
}
