package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// What ordinary programs do and a benchmark would leave out: timeouts, plain slices, and handlers that take time.

const (
	everydayTimeout = 10 * time.Second
	maxWork         = time.Second
)

// habits are the part of a plan that says which of those to do.
type habits struct {
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	Plain   bool          `json:"plain,omitempty"`
	Work    time.Duration `json:"work_ns,omitempty"`
	Compute bool          `json:"compute,omitempty"`
}

func (p plan) validateHabits() error {
	switch {
	case p.Timeout < 0:
		return errors.New("--timeout must not be negative")
	case p.Work < 0 || p.Work > maxWork:
		return fmt.Errorf("--work must be from 0 to %v", maxWork)
	case p.Compute && p.Work == 0:
		return errors.New("--compute needs --work")
	case p.Work > 0 && !p.Compute && p.Style != styleBlocking:
		return errors.New("an inline handler must not wait: --work needs --style blocking, or --compute")
	case p.Plain && p.ZeroCopy:
		return errors.New("--plain and --zero-copy exclude each other")
	case p.isRemote() && (p.Plain || p.Work > 0):
		return errors.New("only calls and sends take --plain and --work")
	}
	return nil
}

// everydayCall is the messenger's call as most programs make it.
func everydayCall(p plan) plan {
	p.API, p.Style, p.habits = apiMessenger, styleBlocking, habits{Timeout: everydayTimeout, Plain: true}
	return p
}

// manner is the plan's style, or "everyday".
func (p plan) manner() string {
	if p.API == apiMessenger && p.Style == styleBlocking && p.Op == opCall && p.Timeout > 0 && p.Plain {
		return "everyday"
	}
	return p.Style
}

// serverHabits reports whether the server must know of habits, which an older one passes over.
func (p plan) serverHabits() bool { return p.Plain || p.Work > 0 || p.Bidirectional && p.Timeout > 0 }

func (s *slot) beginTimeout() {
	s.ctx, s.cancel = context.WithTimeout(context.Background(), s.lane.Timeout)
}

func (s *slot) endTimeout() {
	if s.cancel != nil {
		s.cancel()
	}
}

// rewrite changes the slot's own slice, so that a library that still reads the last message
// there sends wrong bytes. Only a verified run would notice, so the others change one byte.
func (s *slot) rewrite() {
	l, own := s.lane, s.plain[0].Bytes
	if l.Verify {
		copy(own, l.request.data(s.stamp.window())[0].Bytes)
	} else {
		own[len(own)-1]++
	}
	s.message.Data = s.plain[:]
}

// A loan is a reply's data. After the reply has been made, end spoils any plain slice in it.
type loan struct {
	data    []xio.Segment
	scratch *mempool.Buffer
}

func (j *job) lend(window int) loan {
	data := j.reply.data(window)
	if j.Plain && j.Verify && data != nil {
		// Without room, the reply is cut from the memory that never changes.
		if scratch, err := j.get(len(data[0].Bytes)); err == nil {
			copy(scratch.Bytes(), data[0].Bytes)
			return loan{xio.Plain(scratch.Bytes()), scratch}
		}
	}
	return loan{data: data}
}

func (l loan) end() {
	if l.scratch != nil {
		clear(l.scratch.Bytes())
		l.scratch.Release()
	}
}

func (h habits) work() {
	if !h.Compute {
		time.Sleep(h.Work)
		return
	}
	// A longer step means that the core was taken away, and that time is no work.
	const longestStep = 10 * time.Microsecond
	for done, last := time.Duration(0), time.Now(); done < h.Work; {
		now := time.Now()
		done, last = done+min(now.Sub(last), longestStep), now
	}
}
