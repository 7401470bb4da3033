package cephrdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

// pathMTU is not negotiated: Ceph always uses this one.
const pathMTU = 1024

// A meeting connects a handle's QP by three records on a TCP socket: the dialler's, the
// listener's, and the dialler's again. The socket then stays silent, and its end is the link's.
type meeting struct {
	handle *handle
	socket transport.Handle
	qp     verbs.DirectQP
	own    record
}

func (t *Transport) newMeeting(socket transport.Handle) *meeting {
	h := t.newHandle()
	h.info.Local, h.info.Remote, h.socket = socket.Info().Local, socket.Info().Remote, socket
	h.info.Local.Scheme, h.info.Remote.Scheme = transport.RDMA, transport.RDMA
	return &meeting{handle: h, socket: socket}
}

func (t *Transport) dialSocket(ctx context.Context, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	socket, err := t.cfg.TCP.Dial(ctx, addr, log)
	if err != nil {
		return nil, err
	}
	m := t.newMeeting(socket)
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	if err = m.ask(); !stop() {
		err = fmt.Errorf("waiting for the peer's queue pair: %w", context.Cause(ctx))
	}
	if err != nil {
		m.handle.Close()
		return nil, err
	}
	m.handle.watcher.Go(m.watch)
	return m.handle, nil
}

type socketListener struct {
	transport.Listener
	transport *Transport
}

// Accept does not wait for the records, so the caller's limits on handshakes cover them.
func (l socketListener) Accept() (transport.Handle, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	m := l.transport.newMeeting(socket)
	m.handle.watcher.Go(func() {
		err := m.answer()
		if err == nil {
			m.watch()
			return
		}
		if _, gone := errors.AsType[socketError](err); !gone {
			l.transport.complain(socket.Info().Remote, err)
		}
		m.handle.hangUp(err)
	})
	return m.handle, nil
}

func (m *meeting) ask() error {
	if err := m.createQP(); err != nil {
		return err
	}
	if err := m.send(); err != nil {
		return err
	}
	peer, err := m.receive(m.own.QP)
	if err == nil {
		err = m.connect(peer)
	}
	if err == nil {
		m.handle.allowSends()
	}
	return err
}

// answer pins no memory for a peer that has not shown a record.
func (m *meeting) answer() error {
	peer, err := m.receive(0)
	if err == nil {
		err = m.createQP()
	}
	if err == nil {
		err = m.connect(peer)
	}
	if err == nil {
		_, err = m.receive(m.own.QP)
	}
	if err == nil {
		m.handle.allowSends()
	}
	return err
}

func (m *meeting) createQP() error {
	h, t := m.handle, m.handle.transport
	adapter, err := t.openAdapter(h.onDeviceEvent)
	if err != nil {
		return err
	}
	h.device = adapter
	if m.own.GID, err = t.ownGID(adapter); err != nil {
		return err
	}
	port, err := adapter.QueryPort(t.cfg.Port)
	if err != nil {
		return err
	} else if !port.Active {
		return portDown(adapter, t.cfg.Port)
	}
	err = h.build(t.cfg.Port, func(cfg verbs.QPConfig) (_ verbs.QP, err error) {
		m.qp, err = adapter.CreateQP(t.cfg.Port, cfg)
		return m.qp, err
	})
	if err == nil {
		m.own.LID, m.own.QP, m.own.PSN = port.LID, m.qp.Number(), rand.Uint32N(maxNumber+1)
	}
	return err
}

// connect tells the peer once the QP is ready for its packets.
func (m *meeting) connect(peer record) error {
	cfg := &m.handle.transport.cfg
	m.handle.mu.Lock()
	err := m.qp.Connect(verbs.Path{
		Peer: peer.End, PSN: m.own.PSN, GIDIndex: cfg.GIDIndex, MTU: pathMTU, ServiceLevel: cfg.ServiceLevel, TrafficClass: cfg.TrafficClass,
		AckTimeout: ackTimeout, Retries: retries, RNRTimer: rnrTimer, RNRRetries: rnrRetries,
	})
	if m.handle.mu.Unlock(); err != nil {
		return fmt.Errorf("no path from our GID %v to the peer's, %v; check ms_async_rdma_device_name and ms_async_rdma_gid_idx at both ends (%w)",
			netip.AddrFrom16(m.own.GID), netip.AddrFrom16(peer.GID), err)
	}
	m.own.peerQP = peer.QP
	return m.send()
}

// A socketError is the end of the TCP connection before the last record.
type socketError struct{ cause error }

func (e socketError) Error() string {
	return fmt.Sprintf("the TCP connection ended before the queue pairs were connected; check ms_type and the peer's log (%v)", e.cause)
}

// send uses one write, since Ceph reads only once. A new socket has room for it.
func (m *meeting) send() error {
	n, err := m.socket.Write([]transport.Piece{{Bytes: m.own.encode()}})
	if n < recordSize {
		return socketError{cmp.Or(err, io.ErrShortWrite)}
	}
	return nil
}

// receive returns the next record, which must be meant for the QP ours.
func (m *meeting) receive(ours uint32) (record, error) {
	text := make([]byte, recordSize)
	for have := 0; have < recordSize; {
		n, err := m.read(text[have:])
		if have += n; isBanner(text[:have]) {
			return record{}, errPlainTCP
		} else if err != nil {
			return record{}, socketError{err}
		}
	}
	r, err := parseRecord(text)
	if err == nil && r.peerQP != ours {
		err = fmt.Errorf("the peer's record is for queue pair %d, not for %d", r.peerQP, ours)
	}
	return r, err
}

func (m *meeting) read(p []byte) (int, error) {
	for {
		if n, err := m.socket.Read(nil, p); n > 0 || err != nil {
			return n, err
		}
		if err := m.socket.WaitRead(); err != nil {
			return 0, err
		}
	}
}

// watch is how the death of the peer's process is noticed.
func (m *meeting) watch() {
	_, err := m.read(make([]byte, 1))
	m.handle.hangUp(cmp.Or(err, errors.New("the peer wrote to the TCP connection after its last record")))
}
