package verbs

import (
	"fmt"
	"syscall"
)

// An Event is news from the connection manager.
type Event struct {
	Kind EventKind
	// ID is new for a ConnectRequest, and the receiver's to close.
	ID, Listener ID
	// Status is a negative errno, or a reject code of the fabric.
	Status int
	Params ConnParams
}

// An EventKind says what an Event reports.
type EventKind int

// The kinds of Event, with the values of rdma-core.
const (
	AddrResolved   EventKind = 0
	AddrError      EventKind = 1
	RouteResolved  EventKind = 2
	RouteError     EventKind = 3
	ConnectRequest EventKind = 4
	ConnectError   EventKind = 6
	Unreachable    EventKind = 7
	Rejected       EventKind = 8
	Established    EventKind = 9
	Disconnected   EventKind = 10
	DeviceRemoval  EventKind = 11
	AddrChange     EventKind = 14
	TimewaitExit   EventKind = 15
)

var eventWords = map[EventKind]string{
	AddrResolved:   "address resolved",
	AddrError:      "address resolution failed",
	RouteResolved:  "route resolved",
	RouteError:     "route resolution failed",
	ConnectRequest: "connect request",
	ConnectError:   "connection setup failed",
	Unreachable:    "peer unreachable",
	Rejected:       "rejected",
	Established:    "established",
	Disconnected:   "disconnected",
	DeviceRemoval:  "device removed",
	AddrChange:     "address moved to another device",
	TimewaitExit:   "time-wait ended",
}

func (k EventKind) String() string { return inWords(eventWords, k, "connection event") }

// A RejectCode is InfiniBand's reason for a rejection, as an error.
type RejectCode int

// The codes that a program can bring about.
const (
	RejectNoListener RejectCode = 8
	RejectByPeer     RejectCode = 28
)

var rejectWords = map[RejectCode]string{
	1:                "the peer has no queue pair available",
	2:                "the peer has no end-to-end context available",
	3:                "the peer is out of resources",
	4:                "the peer timed out waiting for us",
	5:                "the peer does not support the request",
	6:                "invalid communication id",
	7:                "invalid communication instance",
	RejectNoListener: "nothing listens on that port",
	9:                "invalid transport service type",
	10:               "the peer still holds a stale connection of ours; try again",
	11:               "the reliable datagram channel does not exist",
	12:               "invalid GID; check that both ends use the same RoCE version and address family",
	13:               "invalid LID; check the subnet manager",
	14:               "invalid service level",
	15:               "invalid traffic class",
	16:               "invalid hop limit",
	17:               "invalid packet rate",
	18:               "invalid alternate GID",
	19:               "invalid alternate LID",
	20:               "invalid alternate service level",
	21:               "invalid alternate traffic class",
	22:               "invalid alternate hop limit",
	23:               "invalid alternate packet rate",
	24:               "redirected to another port and connection manager",
	25:               "redirected to another port",
	26:               "invalid path MTU; give both ends the same MTU",
	27:               "the peer has too few responder resources",
	RejectByPeer:     "the listener refused, or its accept failed; see its log",
	29:               "invalid receiver-not-ready retry count",
	30:               "duplicate local communication id",
	31:               "unsupported connection manager version",
	32:               "invalid flow label",
	33:               "invalid alternate flow label",
	35:               "a vendor option is not supported",
}

func (c RejectCode) Error() string { return inWords(rejectWords, c, "reject code") }

// Is makes a missing listener look as it does on TCP.
func (c RejectCode) Is(target error) bool {
	return c == RejectNoListener && target == syscall.ECONNREFUSED
}

// Err returns the event in words, wrapping its errno or RejectCode.
func (e Event) Err() error {
	switch {
	case e.Status < 0:
		return fmt.Errorf("%v: %w", e.Kind, syscall.Errno(-e.Status))
	case e.Kind == Rejected:
		return fmt.Errorf("%v: %w", e.Kind, RejectCode(e.Status))
	}
	return fmt.Errorf("%v", e.Kind)
}

// A DeviceEvent is news from an adapter. Port or QP is set as Kind requires.
type DeviceEvent struct {
	Kind DeviceEventKind
	Port uint8
	QP   uint32
}

// A DeviceEventKind says what a DeviceEvent reports.
type DeviceEventKind int

// The kinds of DeviceEvent, with the values of rdma-core.
const (
	CQError          DeviceEventKind = 0
	QPFatal          DeviceEventKind = 1
	QPRequestError   DeviceEventKind = 2
	QPAccessError    DeviceEventKind = 3
	CommEstablished  DeviceEventKind = 4
	DeviceFatal      DeviceEventKind = 8
	PortActive       DeviceEventKind = 9
	PortError        DeviceEventKind = 10
	LIDChange        DeviceEventKind = 11
	PKeyChange       DeviceEventKind = 12
	SMChange         DeviceEventKind = 13
	SRQError         DeviceEventKind = 14
	LastWQEReached   DeviceEventKind = 16
	ClientReregister DeviceEventKind = 17
	GIDChange        DeviceEventKind = 18
)

var deviceEventWords = map[DeviceEventKind]string{
	CQError:          "completion queue failed",
	QPFatal:          "queue pair failed",
	QPRequestError:   "the peer sent an invalid request",
	QPAccessError:    "the peer touched memory that it was not granted",
	CommEstablished:  "first packet arrived",
	DeviceFatal:      "device failed",
	PortActive:       "port is up",
	PortError:        "port went down",
	LIDChange:        "LID changed",
	PKeyChange:       "partition keys changed",
	SMChange:         "subnet manager changed",
	SRQError:         "shared receive queue failed",
	LastWQEReached:   "last shared receive consumed",
	ClientReregister: "subnet manager asks to register again",
	GIDChange:        "GID table changed",
}

func (k DeviceEventKind) String() string { return inWords(deviceEventWords, k, "device event") }

// A Status is the result of a request. All but Success are used as errors.
type Status uint32

// The statuses that the transport or the model tells apart, with the values of rdma-core.
const (
	Success           Status = 0
	LocalLengthError  Status = 1
	LocalQPError      Status = 2
	Flushed           Status = 5
	RemoteInvalid     Status = 9
	RemoteAccessError Status = 10
	RemoteOpError     Status = 11
	RetryExceeded     Status = 12
	RNRExceeded       Status = 13
)

var statusWords = map[Status]string{
	Success:           "success",
	LocalLengthError:  "local length error: a message is larger than its buffer or the port allows",
	LocalQPError:      "local queue pair operation error: check that our own link is up",
	3:                 "local end-to-end context operation error",
	4:                 "local protection error: memory is not registered for this use",
	Flushed:           "request flushed: the queue pair is in the error state",
	6:                 "memory window bind error",
	7:                 "bad response from the peer's adapter",
	8:                 "local access error",
	RemoteInvalid:     "the peer's adapter found the request invalid",
	RemoteAccessError: "remote access error: the key is wrong or revoked, or the range lies outside it",
	RemoteOpError:     "the peer's adapter could not complete the operation",
	RetryExceeded:     "transport retry counter exceeded: the peer or the path to it is down; check cables, switches and MTUs",
	RNRExceeded:       "receiver-not-ready retry counter exceeded: the peer posts no receives",
	14:                "local reliable datagram domain violation",
	15:                "invalid reliable datagram request",
	16:                "the peer aborted the operation",
	17:                "invalid end-to-end context number",
	18:                "invalid end-to-end context state",
	19:                "fatal adapter error: see the kernel log",
	20:                "response timeout",
	21:                "general adapter error: see the kernel log",
	22:                "tag matching error",
	23:                "tag matching rendezvous incomplete",
}

func (s Status) Error() string { return inWords(statusWords, s, "completion status") }

func inWords[K ~int | ~uint32](words map[K]string, k K, noun string) string {
	if w, ok := words[k]; ok {
		return w
	}
	return fmt.Sprintf("%s %d", noun, int(k))
}
