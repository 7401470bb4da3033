package messenger

import (
	"cmp"
	"sync"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/entity"
)

const (
	defaultThrottleMessages = 1024
	defaultThrottleBytes    = 512 << 20
)

// A Policy says how a messenger treats the peers of one type.
type Policy struct {
	// Lossy ends a connection at its first fault. It holds if either end asks for it; on
	// msgr2 the accepting end alone decides.
	Lossy bool
	// Server never dials.
	Server bool
	// Standby dials again only when there is something to send.
	Standby bool
	// ResetCheck fails the queued messages when the peer turns out to have restarted.
	// Without it they go to the new process.
	ResetCheck bool
	// Register keeps one lossy connection per client address, which SendTo finds.
	// Lossless connections are always kept so.
	Register bool
	// Secure refuses links that are not encrypted.
	Secure bool
	// Required are the features that a peer must have.
	Required entity.Features
	// ThrottleMessages and ThrottleBytes limit what all peers of the type together can make
	// the messenger hold: a message counts from its admission to its last release. Zero is
	// the default, 1024 messages and 512 MiB, and a negative number is no limit.
	ThrottleMessages, ThrottleBytes int64
}

// LossyClient is how librados treats daemons: it dials, and a fault ends the connection.
func LossyClient() Policy { return Policy{Lossy: true} }

// LosslessClient dials, and dials again at once after every fault.
func LosslessClient() Policy { return Policy{ResetCheck: true} }

// LosslessPeer is how OSDs treat each other: either dials, and they share one session.
func LosslessPeer() Policy { return Policy{Standby: true} }

// LosslessPeerReuse is LosslessPeer that drops what was queued for a peer that has restarted.
func LosslessPeerReuse() Policy { return Policy{Standby: true, ResetCheck: true} }

// StatelessServer forgets a client at its first fault.
func StatelessServer() Policy { return Policy{Lossy: true, Server: true} }

// StatelessRegisteredServer is StatelessServer with one connection per client address.
func StatelessRegisteredServer() Policy { return Policy{Lossy: true, Server: true, Register: true} }

// StatefulServer keeps a client's session while it waits for the client to resume it.
func StatefulServer() Policy { return Policy{Server: true, Standby: true, ResetCheck: true} }

// WithThrottle returns p with the given throttle.
func (p Policy) WithThrottle(messages, bytes int64) Policy {
	p.ThrottleMessages, p.ThrottleBytes = messages, bytes
	return p
}

// limits returns the throttle's limits with zero for none.
func (p Policy) limits() (messages, bytes int64) {
	return max(0, cmp.Or(p.ThrottleMessages, defaultThrottleMessages)),
		max(0, cmp.Or(p.ThrottleBytes, defaultThrottleBytes))
}

// SetPolicy sets the policy for peers of type t. The throttle changes at once; the rest
// holds for new connections.
func (m *Messenger) SetPolicy(t entity.Type, p Policy) {
	m.policies.change(func() { m.policies.byType[t] = p })
}

// SetDefaultPolicy sets the policy for the types that have none. It starts as LosslessPeer.
// Each type still has a throttle of its own.
func (m *Messenger) SetDefaultPolicy(p Policy) {
	m.policies.change(func() { m.policies.fallback = p })
}

// policies holds a policy and a throttle for each type of peer. Only the throttles' own
// locks are taken under mu.
type policies struct {
	log *trace.Log

	mu        sync.Mutex
	fallback  Policy
	byType    map[entity.Type]Policy
	throttles map[entity.Type]*admission.Throttle
}

func newPolicies(log *trace.Log) *policies {
	return &policies{
		log:       log,
		fallback:  LosslessPeer(),
		byType:    make(map[entity.Type]Policy),
		throttles: make(map[entity.Type]*admission.Throttle),
	}
}

func (ps *policies) change(edit func()) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	edit()
	for t, throttle := range ps.throttles {
		throttle.SetLimits(ps.lookup(t).limits())
	}
}

func (ps *policies) lookup(t entity.Type) Policy {
	if p, ok := ps.byType[t]; ok {
		return p
	}
	return ps.fallback
}

func (ps *policies) get(t entity.Type) Policy {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.lookup(t)
}

func (ps *policies) throttle(t entity.Type) *admission.Throttle {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.throttles[t] == nil {
		messages, bytes := ps.lookup(t).limits()
		ps.throttles[t] = new(admission.Throttle)
		ps.throttles[t].SetLimits(messages, bytes)
		ps.log.Trace("throttle chosen", zap.Stringer("peer_type", t), zap.Int64("messages", messages), zap.Int64("bytes", bytes))
	}
	return ps.throttles[t]
}
