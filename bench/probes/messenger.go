package main

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/goxio/goxio/bench/internal/rig"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

const callTimeout = time.Minute

// zeros is all the data that the probes below send.
var zeros = make([]byte, 1<<20)

// serveMessenger answers each message with as many bytes as its tag says.
func serveMessenger(endpoint *xio.Endpoint) (string, error) {
	server, err := messenger.New(messenger.Config{Name: entity.OSD(0), Endpoint: endpoint, AllowUnauthenticated: true, Dispatcher: messenger.Dispatcher{
		Message: func(in *messenger.Received) {
			_ = in.Reply(messenger.Message{Front: zeros[:binary.LittleEndian.Uint32(in.Front)]}) // it fails only when the client has gone
		},
	}})
	if err == nil {
		err = server.Bind(context.Background(), loopback)
	}
	if err != nil {
		return "", err
	}
	return server.Addrs()[0].String(), nil
}

// connect returns a connection with a link of its own, from a new messenger on endpoint.
func connect(endpoint *xio.Endpoint, addr string) (*messenger.Conn, error) {
	m, err := messenger.New(messenger.Config{Name: entity.Client(1), Endpoint: endpoint, OwnLinks: true, NoUpgrade: true})
	if err != nil {
		return nil, err
	}
	addrs, err := entity.ParseAddrVec(addr)
	if err != nil {
		return nil, err
	}
	return m.Connect(context.Background(), messenger.Peer{Name: entity.OSD(0), Addrs: addrs})
}

// request returns size bytes that ask for a reply of so many.
func request(size, reply int) []byte {
	p := make([]byte, size)
	binary.LittleEndian.PutUint32(p, uint32(reply))
	return p
}

func everydayCall(conn *messenger.Conn, front []byte) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	reply, err := conn.Call(ctx, messenger.Message{Front: front})
	reply.Release()
	return err
}

// manyLinks has 64 callers visit so many connections in turn.
func manyLinks(n int) func(*client) (rig.Figures, error) {
	return func(c *client) (f rig.Figures, err error) {
		conns, front := make([]*messenger.Conn, n), request(64, 64)
		for i := range conns {
			if conns[i], err = connect(c.endpoint, c.messengerAddr); err != nil {
				return f, err
			}
		}
		loops := make([]rig.Loop, 64)
		for i := range loops {
			turn := i * n / len(loops)
			loops[i] = rig.Repeat(false, func() error {
				turn++
				return everydayCall(conns[turn%n], front)
			})
		}
		f, _, _, err = c.measure(loops...)
		return f, err
	}
}

// besideStalled times one healthy client, after so many others have each asked for 200 MiB of
// replies and stopped taking them. It also returns by how much the server has grown.
func besideStalled(stalled int) func(*client) (rig.Figures, error) {
	return func(c *client) (f rig.Figures, err error) {
		others, err := xio.New(xio.Config{MaxHeldBytes: 1})
		if err != nil {
			return f, err
		}
		defer others.Close()
		g, err := c.across(askSettledUsage, func() error { return c.stall(others, stalled) })
		if err != nil {
			return f, err
		}
		healthy, err := connect(c.endpoint, c.messengerAddr)
		if err != nil {
			return f, err
		}
		front := request(64, 4096)
		f, _, _, err = c.measure(rig.Repeat(true, func() error { return everydayCall(healthy, front) }))
		f.ServerGrowth = g.after[1].Resident - g.before[1].Resident
		return f, err
	}
}

// stall returns once the server has nothing more to do for the clients that it makes.
func (c *client) stall(endpoint *xio.Endpoint, clients int) error {
	keep := messenger.Op{OnReply: func(reply *messenger.Received, err error) {
		if err == nil {
			reply.Retain()
		}
	}}
	for range clients {
		conn, err := connect(endpoint, c.messengerAddr)
		for i := 0; i < 200 && err == nil; i++ {
			err = conn.Start(context.Background(), messenger.Message{Front: request(4, 1<<20)}, keep)
		}
		if err != nil {
			return err
		}
	}
	for {
		const period = 100 * time.Millisecond
		g, err := c.across(askUsage, func() error { time.Sleep(period); return nil })
		if err != nil || g.larger(func(u usage) float64 { return u.CPU }) < float64(period/20) {
			return err
		}
	}
}
