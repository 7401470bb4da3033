package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"
)

// In a bidirectional run the server has lanes of its own on each session, and the client a
// responder. The client starts them before each of its passes, and stops them after.
const (
	reverseStart = "start"
	reverseStop  = "stop"
)

// A reverse is the server's lanes toward one client.
type reverse struct {
	request payload
	lanes   []*lane

	mu     sync.Mutex // never held during a wait
	pass   *pass
	closed bool
}

// A reversePass is the server's account of its lanes. Ops and Elapsed are of the last pass, and the tally of all.
type reversePass struct {
	tally
	Ops     uint64        `json:"ops"`
	Elapsed time.Duration `json:"elapsed_ns"`
	Failure string        `json:"failure,omitempty"`
}

func (v *reverse) command(word string) (*reversePass, error) {
	switch {
	case v == nil:
		return nil, errors.New("the session has no bidirectional plan")
	case word == reverseStart:
		return nil, v.start()
	case word == reverseStop:
		return v.stop()
	}
	return nil, fmt.Errorf("unknown command %q", word)
}

func (v *reverse) start() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed || v.pass != nil {
		return errors.New("the server is sending already, or no longer")
	}
	v.pass = newPass()
	v.pass.epoch, v.pass.before = time.Now(), progressOf(v.lanes)
	for _, l := range v.lanes {
		l.run(v.pass, math.MaxUint64, schedule{})
	}
	return nil
}

func (v *reverse) stop() (*reversePass, error) {
	v.mu.Lock()
	p := v.pass
	v.mu.Unlock()
	if p == nil {
		return nil, errors.New("the server is not sending")
	}
	p.stop.Store(true)
	p.running.Wait()
	account := &reversePass{tally: tallyOf(v.lanes), Ops: progressOf(v.lanes) - p.before, Elapsed: time.Since(p.epoch)}
	if p.failure != nil {
		account.Failure = fmt.Sprintf("%.500s", p.failure)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.pass = nil
	return account, nil
}

// close calls then once no lane runs any more. It does not block.
func (v *reverse) close(then func()) {
	v.mu.Lock()
	p := v.pass
	v.closed = true
	v.mu.Unlock()
	free := func() {
		v.request.release()
		then()
	}
	if p == nil {
		free()
		return
	}
	p.stop.Store(true)
	go func() {
		p.running.Wait()
		free()
	}()
}

// steerReverse starts or stops the server's lanes on every session.
func (t *trial) steerReverse(ctx context.Context, word string) (err error) {
	if !t.Bidirectional {
		return nil
	}
	for _, s := range t.sessions {
		resp, askErr := ask(ctx, s, request{Reverse: word})
		if resp.Reverse != nil {
			if s.reverse = *resp.Reverse; s.reverse.Failure != "" {
				askErr = fmt.Errorf("an operation of the server failed: %s", s.reverse.Failure)
			}
		}
		err = cmp.Or(err, askErr)
	}
	return err
}

// reversePace sums the server's last pass over all sessions.
func (t *trial) reversePace() *pace {
	if !t.Bidirectional {
		return nil
	}
	var sum pace
	for _, s := range t.sessions {
		if s.reverse.Elapsed > 0 {
			sum.Ops += s.reverse.Ops
			sum.OpsPerSec += float64(s.reverse.Ops) / s.reverse.Elapsed.Seconds()
		}
	}
	sum.BytesPerSec = sum.OpsPerSec * float64(t.Size)
	return &sum
}
