package virtual

import "iter"

// A task is a goroutine that runs only while the clock's own waits for it.
type task struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
}

// Spawn runs f now, until it returns or blocks.
func (c *Clock) Spawn(f func()) {
	t := new(task)
	t.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		f()
	})
	c.switchTo(t)
}

func (c *Clock) switchTo(t *task) {
	outer := c.task
	c.task = t
	t.resume()
	c.task = outer
}

// Block suspends what Spawn started until an event has made ready true.
func (c *Clock) Block(ready func() bool) {
	t := c.task
	c.When(ready, func() { c.switchTo(t) })
	t.yield(struct{}{})
}
