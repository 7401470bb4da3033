package xiotest

import (
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// A conn is one end of a connection. The network's lock guards it.
type conn struct {
	network                     *Network
	local, remote               address
	in, out                     *pipe
	readDeadline, writeDeadline time.Time
	writing                     bool // keeps concurrent writes whole
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) Read(buf []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	for {
		if err := c.check("read", c.readDeadline); err != nil || len(buf) == 0 {
			return 0, err
		}
		ok, arrival := c.in.arrived(0)
		if !ok {
			c.wait(c.in, c.readDeadline, arrival)
			continue
		}
		if n := c.in.receive(buf); n > 0 {
			return n, nil
		}
		return 0, io.EOF
	}
}

func (c *conn) Write(data []byte) (written int, err error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	for c.writing {
		c.wait(c.out, time.Time{}, time.Time{})
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.out.changed.fire()
	}()
	for {
		if err := c.check("write", c.writeDeadline); err != nil {
			return written, err
		}
		// A peer's close is the last packet that it sent.
		var closeArrival time.Time
		if c.out.abandoned {
			var known bool
			if known, closeArrival = c.in.arrived(len(c.in.packets) - 1); known {
				return written, c.opError("write", syscall.EPIPE)
			}
		}
		if n := min(len(data)-written, c.out.room()); n > 0 {
			c.out.send(data[written:][:n])
			written += n
		}
		if written == len(data) {
			return written, nil
		}
		c.wait(c.out, c.writeDeadline, closeArrival)
	}
}

// Close lets the peer read all that was written, and then io.EOF.
func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.in.abandoned {
		return c.opError("close", net.ErrClosed)
	}
	c.in.abandoned = true
	c.in.changed.fire()
	c.out.send(nil)
	if c.out.abandoned {
		c.out.reset()
	}
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadlines(t, &c.readDeadline) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

func (c *conn) setDeadlines(t time.Time, deadlines ...*time.Time) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.in.abandoned {
		return c.opError("set", net.ErrClosed)
	}
	for _, deadline := range deadlines {
		*deadline = t
	}
	c.in.changed.fire()
	c.out.changed.fire()
	return nil
}

func (c *conn) check(op string, deadline time.Time) error {
	switch {
	case c.in.abandoned:
		return c.opError(op, net.ErrClosed)
	case c.in.broken:
		return c.opError(op, syscall.ECONNRESET)
	case !deadline.IsZero() && !deadline.After(time.Now()):
		return c.opError(op, os.ErrDeadlineExceeded)
	}
	return nil
}

// wait ends when p changes, or at the earlier of two times. A zero time is never.
func (c *conn) wait(p *pipe, deadline, arrival time.Time) {
	if deadline.IsZero() || !arrival.IsZero() && arrival.Before(deadline) {
		deadline = arrival
	}
	c.network.wait(context.Background(), &p.changed, deadline)
}

func (c *conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.local, Addr: c.remote, Err: err}
}
