package cephwire

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// On msgr1 a monitor grants a session to anybody, and the login follows in messages. Here those
// belong to the handshake, so that a program sees the same on both protocols. The link gets no
// session key, and so its messages are not signed.

const (
	typeAuth      = 17
	typeAuthReply = 18
	paxosSize     = 18
)

func logsIn(client, server entity.Type) bool {
	return server == entity.TypeMon && client != entity.TypeMon
}

func (s *socket) sendLogin(messageType uint16, front func(*denc.Encoder)) error {
	s.loginSent++
	var header [headerSize]byte
	putHeader(&header, wire.Header{Type: messageType, Priority: 127, Layout: wire.Layout{Version: 1}}, s.loginSent, 0)
	return s.sendFrame(tagMessage, parts{{Bytes: header[:]}, {Bytes: denc.Encode(front)}})
}

// receiveLogin reads on until a message of the given type.
func (s *socket) receiveLogin(messageType uint16, front func(*denc.Decoder)) error {
	for f := &s.frame; ; {
		if err := s.readFrame(); err != nil {
			return err
		}
		if f.tag == tagKeepalive {
			if err := s.sendFrame(tagKeepaliveAck, parts{{Bytes: f.segment[0]}}); err != nil {
				return err
			}
		}
		if f.tag != tagMessage {
			continue
		}
		if h, _, _ := parseHeader((*[headerSize]byte)(f.segment[segHeader])); h.Type == messageType {
			d := denc.NewDecoder(f.segment[segFront])
			if front(d); d.Err() != nil {
				return protocolError("a login's message: %w", d.Err())
			}
			return nil
		} else if !s.dialled {
			return fmt.Errorf("%w: a message of type %d comes before the login", cephx.ErrDenied, h.Type)
		}
	}
}

// A loginReply is the front of an auth reply.
type loginReply struct {
	method   uint32
	errno    int32
	globalID uint64
	payload  []byte
}

func (r *loginReply) encode(e *denc.Encoder) {
	e.U32(r.method)
	e.I32(r.errno)
	e.U64(r.globalID)
	e.Bytes(r.payload)
	e.Bytes(nil)
}

func (s *socket) askMonitor(method uint32, payload []byte) (r loginReply, err error) {
	if err := s.sendLogin(typeAuth, func(e *denc.Encoder) {
		e.U64(0)
		e.I16(-1)
		e.U64(0)
		e.U32(method)
		e.Bytes(payload)
		e.U32(math.MaxUint32) // The epoch of our monitor map, so that none is sent now.
	}); err != nil {
		return r, err
	}
	err = s.receiveLogin(typeAuthReply, func(d *denc.Decoder) { r = loginReply{d.U32(), d.I32(), d.U64(), d.Bytes()} })
	return r, err
}

// logIn tries each method in turn. With owesSeq the handshake's last record is still to be sent.
func (d *v1Dial) logIn(owesSeq bool) (err error) {
	if owesSeq {
		if err := d.socket.sendSeq(0); err != nil {
			return err
		}
	}
	for _, method := range d.choices.methods {
		var errno int32
		if errno, err = d.tryLogin(method); errno == 0 {
			return err
		}
		refused := refusal{method, errno, []uint32{method}, []uint32{modeCRC}}
		if errno == errnoUnsupported {
			refused.methods[0] = methodNone + methodCephx - method
		}
		if err = refused.explain(d.choices, entity.TypeMon); errno != errnoUnsupported {
			break // A monitor does not let a session start again after a denial.
		}
	}
	return err
}

func (d *v1Dial) tryLogin(method uint32) (errno int32, err error) {
	sock, store, own := d.socket, d.choices.store, d.session.wire.host.Name()
	var client *cephx.Client
	request := unauthenticatedRequest(store, own, entity.TypeMon)
	if method == methodCephx {
		if client, err = store.Dial(entity.TypeMon); err != nil {
			return 0, err
		}
		request = client.Request()
	}
	reply, err := sock.askMonitor(0, denc.Encode(func(e *denc.Encoder) {
		e.U8(1)
		denc.EncodeList(e, []uint32{method}, (*denc.Encoder).U32)
		e.Raw(request[1:])
	}))
	switch {
	case err != nil || reply.errno < 0:
		return reply.errno, err
	case reply.method != method:
		return 0, protocolError("the monitor chose method %d, which was not offered", reply.method)
	case client != nil:
		if request, err = client.Answer(reply.payload); err != nil {
			return 0, err
		}
		if reply, err = sock.askMonitor(method, request); err != nil || reply.errno < 0 {
			return reply.errno, err
		}
		if _, err := client.Finish(reply.globalID, reply.payload); err != nil {
			return 0, err
		}
		client.Commit()
	}
	if own == entity.Client(entity.Unnumbered) && reply.globalID != 0 {
		sock.tx.(*v1Codec).source.Num = int64(reply.globalID)
	}
	return 0, nil
}

// takeLogin is a monitor's part. A refused peer may try another method.
func (a *v1Accept) takeLogin() error {
	for sock, refused := a.socket, error(nil); ; {
		request, err := sock.readLoginRequest()
		if err != nil {
			return joinErrors(refused, err)
		}
		d := denc.NewDecoder(request)
		d.Skip(1)
		offered, reply := denc.DecodeList(d, (*denc.Decoder).U32), loginReply{errno: errnoUnsupported}
		switch i := slices.IndexFunc(a.choices.methods, func(m uint32) bool { return slices.Contains(offered, m) }); {
		case d.Err() != nil:
			return protocolError("a login: %w", d.Err())
		case i < 0:
			refused = fmt.Errorf("%w: the peer offers %v%s", cephx.ErrDenied, spell(offered, "none", "cephx"), a.choices.source)
		case a.choices.methods[i] == methodNone:
			return sock.sendLogin(typeAuthReply, (&loginReply{method: methodNone}).encode)
		default:
			if refused = a.checkLogin(append([]byte{modeLogin}, d.Raw(d.Remaining())...)); !errors.Is(refused, cephx.ErrDenied) {
				return refused
			}
			reply = loginReply{method: methodCephx, errno: errnoDenied}
		}
		if err := sock.sendLogin(typeAuthReply, reply.encode); err != nil {
			return joinErrors(refused, err)
		}
	}
}

func (s *socket) readLoginRequest() (payload []byte, err error) {
	err = s.receiveLogin(typeAuth, func(d *denc.Decoder) {
		d.Skip(paxosSize + 4)
		payload = d.Bytes()
	})
	return payload, err
}

func (a *v1Accept) checkLogin(request []byte) error {
	for sock, server := a.socket, a.choices.store.Accept(false); ; {
		payload, result, err := sock.stepCephx(server, request)
		if err != nil {
			return err
		}
		reply := loginReply{method: methodCephx, globalID: server.ExpectedGlobalID(), payload: payload}
		if result != nil {
			sock.identity, reply.globalID = result.Peer, result.Peer.GlobalID
		}
		if err := sock.sendLogin(typeAuthReply, reply.encode); err != nil || result != nil {
			return err
		}
		if request, err = sock.readLoginRequest(); err != nil {
			return err
		}
	}
}
