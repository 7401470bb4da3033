package rdma

// An alarm decides when a completion queue is armed. An event costs an interrupt and a
// wake-up, so that is only while something would otherwise wait for ever.
type alarm struct {
	needs int // parked goroutines, and buffers that wait for a completion
	armed bool
}

func (a *alarm) need()    { a.needs++ }
func (a *alarm) release() { a.needs-- }

// due reports whether the queue must be armed now.
func (a *alarm) due() bool { return a.needs > 0 && !a.armed }

// A waiter is where one goroutine parks until a completion or an event concerns it.
type waiter struct {
	alarm  *alarm // while a goroutine is parked
	wakeUp chan struct{}
}

// park is called with g's lock, and returns with it. It reports false if abort came first.
func (w *waiter) park(g *group, abort <-chan struct{}) (woken bool) {
	if w.wakeUp == nil {
		w.wakeUp = make(chan struct{}, 1)
	}
	w.alarm = &g.alarm
	w.alarm.need()
	g.unlock()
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
