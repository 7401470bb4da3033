package xio

import (
	"context"
	"errors"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
)

// Call is Session.Call on the best server. It goes on to another only if the call was not
// sent, so it never runs twice. While no server is up it waits, at most for
// Config.FailFastAfter or else Config.ResumeWindow; but not if they have all rejected the client,
// or failed the checks of TLS.
func (c *Client) Call(ctx context.Context, m Message) (*Reply, error) {
	return c.run(ctx, &m, &Op{}, nil)
}

// CallWith is Call with the options of an Op, which has no callback. A Repeatable call also
// goes on to another server when its outcome is unknown, and may be hedged. With FailFast or
// NoWait, a call does not wait for a server once each has been tried.
func (c *Client) CallWith(ctx context.Context, m Message, op Op) (*Reply, error) {
	if op.Repeatable && c.cfg.HedgeAfter > 0 && len(c.servers) > 1 {
		return c.hedge(ctx, m, op)
	}
	return c.run(ctx, &m, &op, nil)
}

// spareRepeats is how often a call is repeated beyond once for each server. There is a limit
// because the call may be what crashes them.
const spareRepeats = 2

func (c *Client) run(ctx context.Context, m *Message, op *Op, r *runner) (*Reply, error) {
	for doubts := 0; ; { // tries that may have run
		t, err := c.await(ctx, r, op.FailFast || op.NoWait)
		if err != nil {
			return nil, core.Failure(doubts > 0, err)
		}
		patience := engine.PatientIfSent
		if op.Repeatable && doubts < len(c.servers)-1 { // the last server is worth waiting for
			patience = engine.Impatient
		}
		reply, err := t.session.call(ctx, m, op, patience)
		if err == nil || isAnswer(err) {
			c.finish(&t, r, true, nil)
			return reply, err
		}
		notSent := errors.Is(err, ErrNotSent)
		var fault error
		if ctx.Err() == nil && (errors.Is(err, ErrUnreachable) || errors.Is(err, ErrClosed) || t.session.Err() != nil) {
			fault = err
		}
		if c.finish(&t, r, false, fault); !notSent {
			doubts++
		}
		if fault == nil || doubts > 0 && (!op.Repeatable || doubts >= len(c.servers)+spareRepeats) {
			if notSent && doubts > 0 {
				err = core.Unknown(err)
			}
			return nil, err
		}
	}
}

func isAnswer(err error) bool {
	_, remote := errors.AsType[*RemoteError](err)
	return remote
}

// A runner is one half of a hedged call.
type runner struct {
	on    *server // guarded by Client.mu
	rival *runner
	reply *Reply
	err   error
}

func (r *runner) answered() bool { return r.err == nil || isAnswer(r.err) }

// hedge returns only when both halves have, since they read the caller's slices.
func (c *Client) hedge(ctx context.Context, m Message, op Op) (*Reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var first, second runner
	first.rival, second.rival = &second, &first
	done := make(chan struct{})
	timer := time.AfterFunc(c.cfg.HedgeAfter, func() {
		defer close(done)
		if second.reply, second.err = c.run(ctx, &m, &op, &second); second.answered() {
			cancel()
		}
	})
	first.reply, first.err = c.run(ctx, &m, &op, &first)
	if timer.Stop() {
		return first.reply, first.err
	}
	if first.answered() {
		cancel()
	}
	switch <-done; {
	case first.answered():
		second.reply.Release()
	case second.answered() || errors.Is(first.err, ErrNotSent):
		return second.reply, second.err
	}
	return first.reply, first.err
}
