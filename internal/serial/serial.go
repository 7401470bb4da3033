// Package serial runs functions one at a time and in order, on a goroutine that exists only while there are any.
package serial

import "sync"

// A Queue runs its functions with no lock held, so they may block. The zero Queue is ready.
type Queue struct {
	mu      sync.Mutex // a leaf
	waiting []func()
	running bool
}

// Post runs f after all that was posted before.
func (q *Queue) Post(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting = append(q.waiting, f); !q.running {
		q.running = true
		go q.run()
	}
}

// Do is Post that waits for f. It must not be called from one of the queue's functions.
func (q *Queue) Do(f func()) {
	done := make(chan struct{})
	q.Post(func() {
		defer close(done)
		f()
	})
	<-done
}

func (q *Queue) run() {
	idle := false
	defer func() {
		if !idle { // a function ended the goroutine
			go q.run()
		}
	}()
	for f := q.next(); f != nil; f = q.next() {
		f()
	}
	idle = true
}

func (q *Queue) next() (f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.running = len(q.waiting) > 0; !q.running {
		q.waiting = nil
		return nil
	}
	f, q.waiting[0], q.waiting = q.waiting[0], nil, q.waiting[1:]
	return f
}

// Shield runs f, which is the application's, and returns even if f ends its goroutine.
func Shield(f func()) {
	var q Queue
	q.Do(f)
}
