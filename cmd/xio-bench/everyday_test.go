package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/xio"
)

func TestEverydayHabits(t *testing.T) {
	for _, transport := range hostTransports() {
		for _, flags := range []string{
			"--api messenger --style blocking --size 70K --reply-size 70K",
			"--api messenger --size 0 --reply-size 0 --bidirectional",
			"--op send --work 10us",
			"--size 300 --work 10us --compute --style async --bidirectional",
		} {
			t.Run(transport+" "+flags, func(t *testing.T) {
				r := expectClean(t, fmt.Sprintf("run %s %s --timeout 1m --plain --verify --depth 5 --count 0.1k", transport, flags), transport, 100)
				if !r.Plan.Plain || r.Plan.Timeout != time.Minute {
					t.Errorf("the plan is %+v", r.Plan)
				}
			})
		}
	}
}

func TestWorkDelaysTheReply(t *testing.T) {
	for _, flags := range []string{"", " --compute"} {
		if r := expectClean(t, "run tcp --count 3 --work 20ms"+flags, "tcp", 3); r.Latency.P50 < 20*time.Millisecond {
			t.Errorf("%q: a call took %v", flags, r.Latency.P50)
		}
	}
}

func TestATimeoutEndsTheRun(t *testing.T) {
	for _, flags := range []string{"--api xio", "--api messenger", "--style async --compute"} {
		r := invoke(t.Context(), "run tcp --count 1 --work 300ms --timeout 1ms --json "+flags).expect(t, exitFailed, "deadline").result(t)
		if r.Errors != 1 {
			t.Errorf("%s: %d errors", flags, r.Errors)
		}
	}
	expectClean(t, "run tcp --op read --timeout 1m --depth 3 --count 20 --verify", "tcp", 20)
}

// A hoarder keeps what it is given beyond the end of the operation, as no library may.
type hoarder struct {
	channel
	contexts []context.Context
	stamps   []stamp
	data     [][]xio.Segment
}

func (h *hoarder) perform(s *slot, _ string) error {
	h.contexts, h.stamps, h.data = append(h.contexts, s.ctx), append(h.stamps, s.stamp), append(h.data, slices.Clone(s.message.Data))
	return s.ctx.Err()
}

func TestEachOperationHasItsOwnContextAndBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, h := everydayCall(plan{Op: opCall, Size: 64, ReplySize: 64, Depth: 1, Verify: true}), new(hoarder)
		request, _ := p.localMemory(false, heapBuffer)
		pass := newPass()
		newLane(p, 0, h, &request, xio.Handle{}).run(pass, 2, schedule{})
		pass.running.Wait()
		if deadline, _ := h.contexts[1].Deadline(); pass.failure != nil || time.Until(deadline) != everydayTimeout || h.contexts[1].Err() == nil {
			t.Errorf("the second context ends at %v, and after its call it says %v (%v)", deadline, h.contexts[1].Err(), pass.failure)
		}
		if h.data[0][0].Buffer != nil || h.stamps[0].matches(h.data[0], 64) || !h.stamps[1].matches(h.data[1], 64) {
			t.Error("the slice is not plain, or the second message did not replace the first in it")
		}

		j, _ := newJob(p, false, heapBuffer)
		reply := j.handle(h.stamps[1].append(nil), h.data[1])
		good := h.stamps[1].matches(reply.data, 64)
		if reply.end(); !good || reply.data[0].Buffer != nil || h.stamps[1].matches(reply.data, 64) {
			t.Error("the reply is wrong, not plain, or still there after its use")
		}
	})
}

// An oldServer accepts every plan, and knows nothing of habits.
type oldServer struct{ channel }

func (oldServer) control(context.Context, []byte) ([]byte, error) { return []byte("{}"), nil }

func TestAnOlderServerDoesNotSkipTheWorkInSilence(t *testing.T) {
	for h, refused := range map[habits]bool{{}: false, {Timeout: 1}: false, {Plain: true}: true, {Work: 1}: true} {
		if _, err := ask(t.Context(), oldServer{}, request{Plan: &plan{habits: h}}); (err != nil) != refused {
			t.Errorf("%+v: got %v", h, err)
		}
	}
}

func TestTheTableSaysWhetherDataWasChecked(t *testing.T) {
	for flags, says := range map[string]string{"": "data not checked", "--verify": "5 verified"} {
		if o := invoke(t.Context(), "run tcp --count 5 "+flags).expect(t, 0, ""); !strings.HasSuffix(o.stdout, "  "+says+"\n") {
			t.Errorf("got\n%s", o.stdout)
		}
	}
}
