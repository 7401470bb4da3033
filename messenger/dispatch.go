package messenger

import "sync"

// dispatchQueue runs Dispatcher.Message on workers, which start as needed and then stay.
// The throttles bound what it holds.
//
// mu guards it and every inbox, and is a leaf lock.
type dispatchQueue struct {
	handle  func(*Received)
	limit   int
	workers sync.WaitGroup

	mu      sync.Mutex
	work    sync.Cond
	ready   priorityQueue[*inbox]
	started int
	idle    int
	waking  bool // a worker is on its way, and will call the next if there is more
	stopped bool
}

// An inbox holds one connection's messages in order of arrival.
type inbox struct {
	rank
	head, tail *Received
	length     int
	running    int
	exclusive  bool   // a handler runs that the next must not overlap
	closed     error  // why new messages are dropped
	afterward  func() // runs once the inbox is empty and no handler runs
}

func newDispatchQueue(handle func(*Received), workers int) *dispatchQueue {
	d := &dispatchQueue{handle: handle, limit: workers}
	d.work.L = &d.mu
	return d
}

// push takes over a reference to r.
func (d *dispatchQueue) push(b *inbox, r *Received) {
	d.mu.Lock()
	if cause := b.closed; cause != nil {
		d.mu.Unlock()
		r.drop(cause)
		r.Release()
		return
	}
	if b.head == nil {
		b.head = r
	} else {
		b.tail.next = r
	}
	b.tail = r
	b.length++
	d.schedule(b)
	d.wake()
	d.mu.Unlock()
}

func (d *dispatchQueue) schedule(b *inbox) {
	if b.head != nil && !b.queued() && !b.exclusive && b.running < (d.limit+1)/2 {
		d.ready.add(b, b.head.Priority)
	}
}

func (d *dispatchQueue) wake() {
	switch {
	case d.waking || d.ready.Len() == 0:
	case d.idle > 0:
		d.waking = true
		d.idle--
		d.work.Signal()
	case d.started < d.limit:
		d.waking = true
		d.started++
		d.workers.Go(d.serve)
	}
}

func (d *dispatchQueue) serve() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for {
		d.waking = false
		for d.ready.Len() > 0 {
			d.run(d.ready.take())
		}
		if d.stopped {
			return
		}
		d.idle++
		d.work.Wait()
	}
}

// run handles b's oldest message, and lets go of mu meanwhile.
func (d *dispatchQueue) run(b *inbox) {
	r := b.head
	b.head, r.next = r.next, nil
	b.length--
	b.running++
	exclusive := r.call == nil
	b.exclusive = exclusive
	d.schedule(b)
	d.wake()
	d.unlocked(func() {
		d.handle(r)
		r.Release()
	})
	b.running--
	if exclusive {
		b.exclusive = false
	}
	d.schedule(b)
	d.settle(b)
}

func (d *dispatchQueue) settle(b *inbox) {
	if f := b.afterward; f != nil && b.head == nil && b.running == 0 {
		b.afterward = nil
		d.wake()
		d.unlocked(f)
	}
}

func (d *dispatchQueue) unlocked(f func()) {
	d.mu.Unlock()
	defer d.mu.Lock()
	f()
}

// close takes no more messages into b, and runs f once all of them are handled: here, or on
// the worker that handles the last.
func (d *dispatchQueue) close(b *inbox, cause error, f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	b.closed, b.afterward = cause, f
	d.settle(b)
}

// discard drops b's messages; if forGood, also those still to come.
func (d *dispatchQueue) discard(b *inbox, cause error, forGood bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if forGood {
		b.closed = cause
	}
	if b.queued() {
		d.ready.remove(b)
	}
	r := b.head
	b.head, b.tail, b.length = nil, nil, 0
	d.unlocked(func() {
		for r != nil {
			next := r.next
			r.drop(cause)
			r.Release()
			r = next
		}
	})
	d.settle(b)
}

func (d *dispatchQueue) waiting(b *inbox) (n int, oldest stamp) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b.head != nil {
		oldest = b.head.since
	}
	return b.length, oldest
}

// stop lets the workers end. Every inbox is closed and empty by now.
func (d *dispatchQueue) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	d.work.Broadcast()
}
