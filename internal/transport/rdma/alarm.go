package rdma

import "time"

const (
	spinningPolls = 32 // that find nothing, with no park between them
	restTime      = 500 * time.Microsecond
)

// An alarm decides when a completion queue is armed. An event costs an interrupt and a
// wake-up, so that is only while something would otherwise wait for ever.
//
// A spinning reader polls for its parked neighbours too, so meanwhile the alarm rests. It
// may stop spinning without a word, so the rest lasts only as long as polls keep coming.
type alarm struct {
	needs int // parked goroutines, and buffers that wait for a completion
	armed bool

	polls   int
	resting bool
	timer   *time.Timer
	recheck func() // calls review with the lock, and arms the queue if that is due
}

func (a *alarm) need()    { a.needs++ }
func (a *alarm) release() { a.needs-- }

// polledInVain counts a Read that found nothing.
func (a *alarm) polledInVain() { a.polls++ }

// due reports whether the queue must be armed now.
func (a *alarm) due() bool { return a.needs > 0 && !a.armed && !a.resting }

// rang follows an event.
func (a *alarm) rang() {
	if a.armed = false; a.polls >= spinningPolls {
		a.review()
	}
}

// review starts or prolongs a rest if somebody has spun since the last review, and otherwise ends it.
func (a *alarm) review() {
	a.resting, a.polls = a.polls >= spinningPolls, 0
	switch {
	case !a.resting:
	case a.timer == nil:
		a.timer = time.AfterFunc(restTime, a.recheck)
	default:
		a.timer.Reset(restTime)
	}
}

// endRest is for when the spinner may be the one that parks.
func (a *alarm) endRest() {
	if a.polls = 0; a.resting {
		a.resting = false
		a.timer.Stop()
	}
}

// A waiter is where one goroutine parks until a completion or an event concerns it.
type waiter struct {
	alarm  *alarm // while a goroutine is parked
	wakeUp chan struct{}
}

// park is called with g's lock, and returns with it. It reports false if abort came first.
func (w *waiter) park(g *group, abort <-chan struct{}) (woken bool) {
	w.lieDown(g)
	return w.sleep(g, abort)
}

// lieDown is the first half of park, and releases the lock.
func (w *waiter) lieDown(g *group) {
	if w.wakeUp == nil {
		w.wakeUp = make(chan struct{}, 1)
	}
	w.alarm = &g.alarm
	w.alarm.need()
	w.alarm.endRest()
	g.unlock()
}

func (w *waiter) sleep(g *group, abort <-chan struct{}) (woken bool) {
	select {
	case <-w.wakeUp:
		woken = true
	case <-abort:
	}
	if g.mu.Lock(); !woken {
		w.wake()
		<-w.wakeUp
	}
	return woken
}

// wake ends the need for the alarm at once, so that it is not set for a goroutine that is about to run.
func (w *waiter) wake() {
	if w.alarm != nil {
		w.alarm.release()
		w.alarm = nil
		w.wakeUp <- struct{}{}
	}
}
