package xiowire

import (
	"errors"
	"fmt"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

const (
	helloMagic   = 0x7267736d // "msgr"
	helloVersion = 1
)

// A hello introduces one end of a session. The accepting end answers with one of its own.
type hello struct {
	name               entity.Name
	features, required entity.Features
	instance           uint64
	// cookie changes when the sender loses a session with this peer. So a dial that bears
	// the cookie of the session in use has crossed that, and any other replaces it.
	cookie uint64
	lossy  bool
	// confirm, in an answer, asks the dialler to confirm the session before either end uses it.
	confirm bool
	addrs   entity.AddrVec // those that identify the sender

	// The dialler says whom it meant to reach.
	targetType  entity.Type
	targetAddrs entity.AddrVec
}

func (h *hello) encode() []byte {
	return denc.Encode(func(e *denc.Encoder) {
		e.U32(helloMagic)
		e.Struct(helloVersion, 1, func() {
			h.name.Encode(e)
			e.U64(uint64(h.features))
			e.U64(uint64(h.required))
			e.U64(h.instance)
			e.U64(h.cookie)
			e.Bool(h.lossy)
			e.Bool(h.confirm)
			denc.EncodeList(e, h.addrs.Strings(), (*denc.Encoder).Text)
			e.U8(uint8(h.targetType))
			denc.EncodeList(e, h.targetAddrs.Strings(), (*denc.Encoder).Text)
		})
	})
}

func decodeHello(data []byte) (h hello, err error) {
	d := denc.NewDecoder(data)
	if d.U32() != helloMagic {
		return h, fmt.Errorf("%w: the other end is not a messenger", wire.ErrProtocol)
	}
	addrs := func() entity.AddrVec {
		v, err := parseAddrs(denc.DecodeList(d, (*denc.Decoder).Text))
		if err != nil {
			d.Fail(err)
		}
		return v
	}
	d.Struct(helloVersion, func(uint8) {
		h.name = entity.DecodeName(d)
		h.features, h.required = entity.Features(d.U64()), entity.Features(d.U64())
		h.instance, h.cookie = d.U64(), d.U64()
		h.lossy, h.confirm = d.Bool(), d.Bool()
		h.addrs = addrs()
		h.targetType = entity.Type(d.U8())
		h.targetAddrs = addrs()
	})
	if err = d.Err(); err == nil && !h.name.Type.Valid() {
		err = fmt.Errorf("unknown entity %v", h.name.Type)
	}
	if err != nil {
		return hello{}, fmt.Errorf("%w: messenger hello: %w", wire.ErrProtocol, err)
	}
	return h, nil
}

func (w *Wire) hello(policy wire.Policy, cookie uint64) hello {
	return hello{
		name: w.host.Name(), features: policy.Features, required: policy.Required,
		instance: w.instance, cookie: cookie, lossy: policy.Lossy, addrs: Identifying(w.host.Addrs()),
	}
}

// peer returns what h says of its sender, if the features on both sides will do.
func (h *hello) peer(policy wire.Policy, identity any) (wire.Peer, error) {
	if missing := h.features.Missing(policy.Required); missing != 0 {
		return wire.Peer{}, fmt.Errorf("%w: %v lacks %v", wire.ErrMissingFeatures, h.name, missing)
	}
	if missing := policy.Features.Missing(h.required); missing != 0 {
		return wire.Peer{}, fmt.Errorf("%w: %v requires %v", wire.ErrMissingFeatures, h.name, missing)
	}
	return wire.Peer{
		Name: h.name, Addrs: h.addrs, Features: h.features & policy.Features,
		Lossy: h.lossy || policy.Lossy, Identity: identity,
	}, nil
}

// The codes with which a messenger rejects a session.
const (
	rejectForGood  = 1
	rejectFeatures = 2
	rejectCrossed  = 3 // the two ends have a session already
	rejectClosing  = 4 // a successor may answer later
)

// rejection gives an error the code that lets the dialler act on it.
func rejection(err error) error {
	r := &xio.RejectError{Code: rejectForGood, Reason: err.Error()}
	switch {
	case errors.Is(err, wire.ErrMissingFeatures):
		r.Code = rejectFeatures
	case errors.Is(err, errCrossed):
		r.Code = rejectCrossed
	case errors.Is(err, wire.ErrClosed):
		r.Code = rejectClosing
	}
	return r
}

// dialFailure undoes rejection.
func dialFailure(err error) (cause error) {
	if r, ok := errors.AsType[*xio.RejectError](err); ok {
		switch r.Code {
		case rejectFeatures:
			return rejected{err, wire.ErrMissingFeatures}
		case rejectCrossed:
			return rejected{err, errCrossed}
		case rejectClosing:
			return rejected{err, wire.ErrClosed}
		}
	}
	return err
}

// rejected is a rejection that also matches the cause that its code stands for.
type rejected struct {
	error
	cause error
}

func (r rejected) Unwrap() []error { return []error{r.error, r.cause} }
