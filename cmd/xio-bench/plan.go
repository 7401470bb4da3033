package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// planVersion numbers the control messages and the layout of measured ones.
const planVersion = 1

const (
	apiXio       = "xio"
	apiMessenger = "messenger"

	styleAsync    = "async"
	styleBlocking = "blocking"

	opCall   = "call"
	opSend   = "send"
	opRead   = "read"
	opWrite  = "write"
	opStream = "stream"
)

// What no plan may exceed, whatever the server allows.
const (
	maxSize  = 1 << 30
	maxDepth = 4096
	maxPoll  = time.Second
)

// A mode holds the settings that are fixed when an endpoint is made. A server is in one
// mode at a time, and listens anew to change it.
type mode struct {
	API   string `json:"api"`
	Style string `json:"style"`
	// Poll is as in xio.Config: zero for the default, negative for none.
	Poll  time.Duration `json:"poll_ns"`
	NoCRC bool          `json:"no_crc"`
}

var defaultMode = mode{API: apiXio, Style: styleAsync}

func (m mode) validate() error {
	switch {
	case m.API != apiXio && m.API != apiMessenger:
		return fmt.Errorf("unknown API %q", m.API)
	case m.Style != styleAsync && m.Style != styleBlocking:
		return fmt.Errorf("unknown style %q", m.Style)
	case m.Poll > maxPoll:
		return fmt.Errorf("a spin limit of %v is over the maximum of %v", m.Poll, maxPoll)
	}
	return nil
}

// A plan is the work of one session.
type plan struct {
	mode
	Op        string `json:"op"`
	Size      int64  `json:"size"`
	ReplySize int64  `json:"reply_size"`
	Depth     int64  `json:"depth"`
	ZeroCopy  bool   `json:"zero_copy"`
	Verify    bool   `json:"verify"`
	// Bidirectional has the server make the same operations toward the client.
	Bidirectional bool `json:"bidirectional,omitempty"`
	habits
}

func (p plan) validate(sizeLimit byteSize) error {
	switch {
	case p.Op != opCall && p.Op != opSend && p.Op != opStream && !p.isRemote():
		return fmt.Errorf("unknown operation %q", p.Op)
	case p.isRemote() && (p.API != apiXio || p.Size == 0):
		return fmt.Errorf("a %s needs the xio API, and a size of at least one byte", p.Op)
	case p.Op == opStream && (p.API != apiXio || p.Style != styleBlocking || p.Size == 0 || p.Timeout != 0):
		return errors.New("a stream needs the xio API, the blocking style, a size of at least one byte, and no timeout")
	case (p.isRemote() || p.Op == opStream) && p.Bidirectional:
		return errors.New("only calls and sends can be bidirectional")
	case p.Depth < 1 || p.Depth > maxDepth:
		return fmt.Errorf("a depth of %d is not from 1 to %d", p.Depth, maxDepth)
	case min(p.Size, p.ReplySize) < 0:
		return errors.New("a size is negative")
	case max(p.Size, p.ReplySize) > int64(sizeLimit):
		return fmt.Errorf("a size of %v is over the limit of %v", byteSize(max(p.Size, p.ReplySize)), sizeLimit)
	}
	return cmp.Or(p.mode.validate(), p.validateHabits())
}

// lanes is the number of ordered sequences of operations in a session: completions form
// one, while each blocking goroutine has its own.
func (p plan) lanes() int {
	if p.Style == styleBlocking {
		return int(p.Depth)
	}
	return 1
}

// weight is how many connections the plan counts as: one, or one for each lane that the server runs.
func (p plan) weight() int {
	if p.Bidirectional {
		return p.lanes()
	}
	return 1
}

// A request is a control message from a client. With nothing but its version, it asks for
// the server's usage.
type request struct {
	Version int   `json:"version"`
	Mode    *mode `json:"mode,omitempty"`
	Plan    *plan `json:"plan,omitempty"`
	// Touch, with a plan, has the server read every payload byte.
	Touch bool `json:"touch,omitempty"`
	// Reverse starts or stops the server's operations in a bidirectional run.
	Reverse string `json:"reverse,omitempty"`
	// Last ends the session's run, and asks for its counts.
	Last bool `json:"last,omitempty"`
}

type response struct {
	Error string `json:"error,omitempty"`
	// Wait says why the server is not yet in the mode that was asked for.
	Wait string `json:"wait,omitempty"`
	// Habits, in answer to a plan, says that the server has read that part of it.
	Habits bool `json:"habits,omitempty"`
	// Handle, in answer to a plan, names the memory to read or write.
	Handle  []byte       `json:"handle,omitempty"`
	Reverse *reversePass `json:"reverse,omitempty"`
	Counts  counts       `json:"counts"`
	Usage   usage        `json:"usage"`
}

func parseRequest(body []byte) (r request, err error) {
	// The version comes first: another one may give any field a new type.
	var head struct{ Version int }
	if err := json.Unmarshal(body, &head); err != nil {
		return r, fmt.Errorf("malformed control message: %w", err)
	}
	if head.Version != planVersion {
		return r, fmt.Errorf("the client's plan has version %d and the server's %d: use the same xio-bench on both ends", head.Version, planVersion)
	}
	if err := json.Unmarshal(body, &r); err != nil {
		return r, fmt.Errorf("malformed control message: %w", err)
	}
	return r, nil
}

// counts are what a server saw of one session.
type counts struct {
	Handled    uint64 `json:"handled"`
	Skipped    uint64 `json:"skipped"`
	Duplicated uint64 `json:"duplicated"`
	Corrupt    uint64 `json:"corrupt"`
}

// usage is what a process has spent since it began.
type usage struct {
	CPU    time.Duration `json:"cpu_ns"`
	Allocs uint64        `json:"allocs"`
}

func readUsage() usage {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var self syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &self) // It fails only on bad arguments.
	return usage{CPU: time.Duration(self.Utime.Nano() + self.Stime.Nano()), Allocs: memory.Mallocs}
}

// transports are the targets that stand for an own server.
var transports = []string{"tcp", "tls", "shm", "rdma", "v2", "v1"}

func isOwn(target string) bool { return slices.Contains(transports, target) }
