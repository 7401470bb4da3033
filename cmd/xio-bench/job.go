package main

import (
	"fmt"
	"sync/atomic"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// A job is an accepted plan, and what has come of it.
type job struct {
	plan
	touch bool
	reply payload
	get   func(n int) (*mempool.Buffer, error)
	next  []atomic.Uint64 // for each lane, the sequence number that is due

	exposed  payload
	exposure *xio.Exposure
	reverse  *reverse

	handled, skipped, duplicated, corrupt atomic.Uint64
}

func newJob(p plan, touch bool, get func(n int) (*mempool.Buffer, error)) (*job, error) {
	reply, err := newPayload(p.ReplySize, p.Verify, get)
	if err != nil {
		return nil, fmt.Errorf("no memory for a reply of %v: %w", byteSize(p.ReplySize), err)
	}
	if p.Plain {
		reply.makePlain()
	}
	return &job{plan: p, touch: touch, reply: reply, get: get, next: make([]atomic.Uint64, p.Depth)}, nil
}

// handle takes one measured message and returns the data of its reply.
func (j *job) handle(header []byte, data []xio.Segment) loan {
	if j == nil {
		return loan{}
	}
	j.handled.Add(1)
	window := 0
	if j.Verify {
		window = j.verify(header, data).window()
	} else if j.touch {
		for i := range data {
			touch(data[i].Bytes)
		}
	}
	if j.Work > 0 {
		j.work()
	}
	return j.lend(window)
}

func (j *job) verify(header []byte, data []xio.Segment) stamp {
	s, ok := parseStamp(header)
	if !ok || uint64(s.lane) >= uint64(len(j.next)) {
		j.corrupt.Add(1)
		return s
	}
	if j.Op == opWrite {
		data = []xio.Segment{j.slotRange(&j.exposed, s.lane)}
	}
	if !s.matches(data, j.Size) {
		j.corrupt.Add(1)
	}
	if due := j.next[s.lane].Load(); s.seq < due {
		j.duplicated.Add(1)
	} else {
		j.skipped.Add(s.seq - due)
		j.next[s.lane].Store(s.seq + 1)
	}
	return s
}

func (j *job) counts() counts {
	return counts{j.handled.Load(), j.skipped.Load(), j.duplicated.Load(), j.corrupt.Load()}
}
