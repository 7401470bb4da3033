// Package verbs is a narrow, batch-level interface to RDMA verbs and the connection manager.
//
// System implements it over rdma-core, and package verbstest with a strict model. Each
// object has one owner, who does not let Close race another call. Failed calls return an
// error that wraps a syscall.Errno; after a failed Close the object still exists.
//
// Events arrive as calls of a function, one at a time for each source, on a goroutine of
// the provider's. Closing the source waits for that function, which therefore must not
// close it. Connection and device events are copied and acknowledged before the call.
package verbs

import (
	"errors"
	"net/netip"
	"time"
)

// ErrUnavailable is matched by every error that says that RDMA cannot be used here at all.
var ErrUnavailable = errors.New("RDMA is unavailable")

// The most private data that every fabric carries.
const (
	MaxConnectData = 56
	MaxAcceptData  = 196
	MaxRejectData  = 148
)

// A Provider is a source of RDMA devices.
type Provider interface {
	Open(onEvent func(Event)) (Manager, error)
	// OpenAdapter makes a protection domain on the named device, or on the first for "".
	OpenAdapter(name string, onEvent func(DeviceEvent)) (Adapter, error)
	// Memlock returns the memlock limit in bytes, and whether it binds this process.
	Memlock() (limit int64, binding bool)
}

// A Manager is a channel to the connection manager.
type Manager interface {
	NewID() (ID, error)
	// Refresh lets go of devices that were removed. Some cannot leave until it is called.
	Refresh()
	Close() error
}

// An ID is a listener or one end of a connection. IDs are comparable.
type ID interface {
	// KeepToFamily has an IPv6 wildcard leave IPv4 to another ID. It precedes Listen.
	KeepToFamily() error
	// SetTrafficClass sets the IP header's type-of-service byte. It precedes Listen or ResolveRoute.
	SetTrafficClass(tos uint8) error
	// Listen binds the ID and starts to report ConnectRequest.
	Listen(addr netip.AddrPort, backlog int) error
	// ResolveAddr takes the zero from for any source.
	ResolveAddr(from netip.Addr, to netip.AddrPort, timeout time.Duration) error
	ResolveRoute(timeout time.Duration) error
	Addrs() (local, remote netip.AddrPort)
	// Port names the device and port of an ID that is resolved, or came with a request.
	// The device's value is comparable, unique while an ID is on that device, and nil for none.
	Port() (device any, port uint8)
	// OpenDevice makes a protection domain on the ID's device. Some ID must stay on
	// that device until the Device is closed.
	OpenDevice(onEvent func(DeviceEvent)) (Device, error)
	CreateQP(d Device, cfg QPConfig) (QP, error)
	// SetAckTimeout sets the wait for an acknowledgement to 4.096 µs times 2 to the exponent.
	SetAckTimeout(exponent uint8) error
	// Connect may block on iWARP, for TCP's handshake. There, Disconnect and Close wait for
	// the event that answers it, and hold up every other ID meanwhile.
	Connect(ConnParams) error
	Accept(ConnParams) error
	Reject(data []byte) error
	// Notify tells the manager that data came before Established.
	Notify() error
	Disconnect() error
	Close() error
}

// ConnParams are the terms of a connection, from the holder's point of view.
type ConnParams struct {
	Data                               []byte // may arrive padded with zeros
	InitiatorDepth, ResponderResources uint8  // outstanding READs, ours and the peer's
	Retries, RNRRetries                uint8  // 0 to 7
}

// A Domain is a protection domain: its QPs, and their peers, reach only its regions.
type Domain interface {
	// Register pins memory, which must lie outside the Go heap.
	Register(memory []byte, access Access) (Region, error)
	Close() error
}

// A Device is an adapter with its first Domain.
type Device interface {
	Domain
	NewDomain() (Domain, error)
	Limits() Limits
	QueryPort(port uint8) (PortState, error)
	// NewWindow makes a memory window of type 2: one that only the QP which bound it can use.
	NewWindow() (Window, error)
	// CreateCQ calls onEvents with the number of events that it took.
	CreateCQ(entries int, onEvents func(n int)) (CQ, error)
	CreateSRQ(depth int) (SRQ, error)
}

// The vendor ids of the drivers whose habits are known.
const (
	VendorMellanox  = 0x02c9
	VendorBroadcom  = 0x14e4
	VendorChelsio   = 0x1425
	VendorIntel     = 0x8086
	VendorSoftRoCE  = 0xffffff
	VendorSoftIWARP = 0x626d74
)

// Limits are what a device claims that it can do.
type Limits struct {
	Name           string
	Vendor         uint32
	IWARP, Windows bool
	// LooseWindows says that a window's key opens all of its Region, whatever range was bound.
	LooseWindows                             bool
	QueueDepth, CQEntries, Segments          int
	SRQDepth                                 int // 0 without shared receive queues
	MaxInitiatorDepth, MaxResponderResources int
}

// PortState is the result of querying a port.
type PortState struct {
	Active     bool
	LID        uint16
	MaxMessage int64
}

// Access says who may do what with memory. Local reading is always allowed.
type Access uint32

// The kinds of access, with the values of rdma-core.
const (
	LocalWrite  Access = 1
	RemoteWrite Access = 2
	RemoteRead  Access = 4
	WindowBind  Access = 16
	// RelaxedOrdering lets the bus reorder the device's writes up to the next completion. It
	// is dropped where it is unknown.
	RelaxedOrdering Access = 1 << 20
)

// A Region is registered memory.
type Region interface {
	LocalKey() uint32
	RemoteKey() uint32
	Close() error
}

// A Window opens part of a Region to one peer.
type Window interface {
	// Key returns a key from which NextKey makes that of the first binding.
	Key() uint32
	Close() error
}

// NextKey returns the key for a window's next binding: only the low byte is ours to choose.
func NextKey(key uint32) uint32 { return key&^0xff | (key+1)&0xff }

// A CQ is a completion queue with its event channel.
type CQ interface {
	// Poll fills out and returns the count. With arm, it first asks for one event at the
	// next new completion; it must not ask again until that event has come.
	Poll(out []Completion, arm bool) (int, error)
	// Await blocks its thread until the next event, for at most limit, and calls onEvents itself. That
	// spares a way through Go's poller. It does not block if an event is being handled, or if woken
	// has a value, which it leaves there. It may also return early for no reason, and must not overlap Stop.
	Await(limit time.Duration, woken <-chan struct{})
	// Stop ends the calls of onEvents, and waits for the last.
	Stop()
	// Ack acknowledges n events. Close waits for ever unless all were.
	Ack(n int)
	Close() error
}

// A Receiver takes receive requests. After a failure the first n are live.
type Receiver interface {
	PostRecv(requests []RecvRequest) (n int, err error)
}

// An SRQ is a receive queue that several QPs share.
type SRQ interface {
	Receiver
	Close() error
}

// QPConfig describes a reliable-connected queue pair.
type QPConfig struct {
	Domain               Domain // or nil for the Device's own
	CQ                   CQ
	SRQ                  SRQ // or nil
	SendDepth, RecvDepth int
	Segments             int // of one send request
	Inline               int
}

// A QP is a reliable-connected queue pair.
type QP interface {
	Receiver
	Number() uint32
	// Inline returns the most bytes that an inline send takes.
	Inline() int
	// PostSend posts requests in one call. After a failure the first n are live.
	PostSend(requests []SendRequest) (n int, err error)
	// SetRNRTimer sets how long the peer pauses when it finds no receive, as InfiniBand encodes it.
	SetRNRTimer(code uint8) error
	// Break moves the QP to the error state, which flushes its requests.
	Break() error
	Close() error
}

// A Segment is local memory with the key of its Region. It is never empty.
type Segment struct {
	Bytes []byte
	Key   uint32
}

// An Op is the operation of a SendRequest.
type Op uint8

// The operations, with the values of rdma-core.
const (
	OpWrite      Op = 0
	OpSend       Op = 2
	OpRead       Op = 4
	OpInvalidate Op = 7 // of the window that has Key
	OpBind       Op = 8 // of Window to the one Segment, which lies in Region, under Key
)

// A SendRequest is an entry of a send queue.
type SendRequest struct {
	ID               uint64
	Op               Op
	Signaled, Inline bool
	Segments         []Segment
	Addr             uint64 // OpWrite and OpRead: the peer's memory, under Key
	Key              uint32
	Access           Access
	Window           Window
	Region           Region
}

// A RecvRequest is an entry of a receive queue.
type RecvRequest struct {
	ID      uint64
	Segment Segment
}

// A Completion ends a request. Len is valid only for a successful receive.
type Completion struct {
	ID          uint64
	Status      Status
	QP          uint32
	Len         uint32
	VendorError uint32
}
