package main

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/goxio/goxio/bench/internal/rig"
	"github.com/goxio/goxio/xio"
)

// A path is a proxy on loopback that delays bytes, and may limit their rate.
type path struct {
	roundTrip      time.Duration
	bytesPerSecond float64
}

var (
	distant = path{roundTrip: 50 * time.Millisecond}
	gigabit = path{roundTrip: 10 * time.Millisecond, bytesPerSecond: 1e9 / 8}
)

// to returns the address of a proxy for one connection.
func (p path) to(uri string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	far, err := net.Dial("tcp", strings.TrimPrefix(uri, "tcp://"))
	if err != nil {
		return "", err
	}
	go func() {
		defer listener.Close()
		if near, err := listener.Accept(); err == nil {
			go p.carry(far, near)
			p.carry(near, far)
		}
	}()
	return "tcp://" + listener.Addr().String(), nil
}

type packet struct {
	buffer *[64 << 10]byte
	size   int
	due    time.Time
}

var packetBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// carry holds up to 4 MiB, as a TCP window would.
func (p path) carry(to, from net.Conn) {
	packets := make(chan packet, 64)
	go func() {
		defer to.Close()
		for packet := range packets {
			time.Sleep(time.Until(packet.due))
			_, _ = to.Write(packet.buffer[:packet.size]) // the reader of to reports its end
			packetBuffers.Put(packet.buffer)
		}
	}()
	defer close(packets)
	for free := time.Now(); ; { // when the line has sent all that it was given
		buffer := packetBuffers.Get().(*[64 << 10]byte)
		n, err := from.Read(buffer[:])
		if err != nil {
			return
		}
		if now := time.Now(); now.After(free) {
			free = now
		}
		if p.bytesPerSecond > 0 {
			free = free.Add(time.Duration(float64(n) / p.bytesPerSecond * float64(time.Second)))
		}
		packets <- packet{buffer, n, free.Add(p.roundTrip / 2)}
	}
}

// callersOn returns a blocking call through the path for each API.
func (c *client) callersOn(p path) (xioCall, messengerCall func(front []byte) error, err error) {
	addr, err := p.to(c.addr)
	if err != nil {
		return nil, nil, err
	}
	session, err := c.endpoint.DialWith(context.Background(), xio.DialConfig{NoUpgrade: true}, addr)
	if err != nil {
		return nil, nil, err
	}
	if addr, err = p.to(c.messengerAddr); err != nil {
		return nil, nil, err
	}
	conn, err := connect(c.endpoint, addr)
	return func(front []byte) error {
		reply, err := session.Call(context.Background(), xio.Message{Header: []byte(askSized), Data: xio.Plain(front)})
		reply.Release()
		return err
	}, func(front []byte) error { return everydayCall(conn, front) }, err
}

// roundTrips returns the worst, over sizes, directions and APIs, of the median of three warm calls.
func roundTrips(c *client) (f rig.Figures, err error) {
	xioCall, messengerCall, err := c.callersOn(distant)
	if err != nil {
		return f, err
	}
	for _, call := range []func([]byte) error{xioCall, messengerCall} {
		for _, size := range []int{17 << 10, 256 << 10, 1 << 20} {
			for _, front := range [][]byte{request(size, 16), request(16, size), request(size, size)} {
				var took [4]time.Duration // the first warms up
				for i := range took {
					start := time.Now()
					if err := call(front); err != nil {
						return f, err
					}
					took[i] = time.Since(start)
				}
				median := max(min(took[1], took[2]), min(max(took[1], took[2]), took[3]))
				f.RoundTrips = max(f.RoundTrips, float64(median)/float64(distant.roundTrip))
			}
		}
	}
	return f, nil
}

func callsOnGigabit(c *client) (f rig.Figures, err error) {
	_, call, err := c.callersOn(gigabit)
	if err != nil {
		return f, err
	}
	front, loops := request(1<<20, 16), make([]rig.Loop, 8)
	for i := range loops {
		loops[i] = rig.Repeat(false, func() error { return call(front) })
	}
	f, _, _, err = c.measure(loops...)
	f.BytesPerSec = f.OpsPerSec * float64(len(front))
	return f, err
}

// streamOnGigabit counts the mebibytes that one plain connection delivers.
func streamOnGigabit(c *client) (f rig.Figures, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return f, err
	}
	defer listener.Close()
	addr, err := gigabit.to(listener.Addr().String())
	if err != nil {
		return f, err
	}
	source, dialErr := net.Dial("tcp", strings.TrimPrefix(addr, "tcp://"))
	to, err := listener.Accept()
	if err := errors.Join(dialErr, err); err != nil {
		return f, err
	}
	defer source.Close()
	go func() {
		for err := error(nil); err == nil; {
			_, err = source.Write(zeros)
		}
	}()
	buffer := make([]byte, 1<<20)
	f, _, _, err = c.measure(rig.Repeat(false, func() error {
		_, err := io.ReadFull(to, buffer)
		return err
	}))
	f.BytesPerSec = f.OpsPerSec * float64(len(buffer))
	return f, err
}
