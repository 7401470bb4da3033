package entity

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/goxio/goxio/messenger/denc"
)

// The first byte of an encoded address or vector says which of these follows.
const (
	markerLegacy = 0
	markerAddr   = 1
	markerVector = 2
)

// Ceph sends Linux's sockaddr from every system.
const (
	familyIPv4, sizeIPv4 = 2, 16
	familyIPv6, sizeIPv6 = 10, 28
	sizeLegacy           = 128
)

// sockaddr returns the bytes and how many of them count. An address without an
// IP address is blank: all zeros.
func (a Addr) sockaddr() (sa [sizeIPv6]byte, size int) {
	if !a.ip.IsValid() {
		return sa, sizeIPv6
	}
	binary.BigEndian.PutUint16(sa[2:], a.port)
	if a.ip.Is4() {
		sa[0], *(*[4]byte)(sa[4:]) = familyIPv4, a.ip.As4()
		return sa, sizeIPv4
	}
	sa[0], *(*[16]byte)(sa[8:]) = familyIPv6, a.ip.As16()
	return sa, sizeIPv6
}

func (a Addr) sortKey() (key [8 + sizeIPv6]byte) {
	key[0] = byte(a.kind)
	binary.LittleEndian.PutUint32(key[4:], a.nonce)
	sa, _ := a.sockaddr()
	copy(key[8:], sa[:])
	return key
}

// Encode appends a as Ceph's entity_addr_t. Ceph has no form for an xio address
// or a host name: they encode as a blank address.
func (a Addr) Encode(e *denc.Encoder) {
	if a.kind == KindXio {
		a = Addr{}
	}
	e.U8(markerAddr)
	e.Struct(1, 1, func() {
		e.U32(uint32(a.kind))
		e.U32(a.nonce)
		sa, size := a.sockaddr()
		e.Bytes(sa[:size])
	})
}

// Encode appends v as Ceph's entity_addrvec_t, leaving out its xio addresses.
func (v AddrVec) Encode(e *denc.Encoder) {
	ceph := slices.DeleteFunc(slices.Clone(v), func(a Addr) bool { return a.kind == KindXio })
	e.U8(markerVector)
	denc.EncodeList(e, ceph, func(e *denc.Encoder, a Addr) { a.Encode(e) })
}

// DecodeAddr reads Ceph's entity_addr_t, in its current or its legacy encoding.
func DecodeAddr(d *denc.Decoder) Addr { return decodeAddr(d, d.U8()) }

// DecodeAddrVec reads Ceph's entity_addrvec_t, or a single address in its place.
func DecodeAddrVec(d *denc.Decoder) AddrVec {
	marker := d.U8()
	if marker == markerVector {
		return denc.DecodeList(d, DecodeAddr)
	}
	if a := decodeAddr(d, marker); d.Err() == nil {
		return AddrVec{a}
	}
	return nil
}

func decodeAddr(d *denc.Decoder, marker uint8) (a Addr) {
	switch marker {
	case markerAddr:
		d.Struct(1, func(uint8) {
			kind, nonce := d.U32(), d.U32()
			if kind > uint32(KindAny) {
				d.Fail(fmt.Errorf("unknown address type %d", kind))
			}
			a = CephAddr(Kind(kind), parseSockaddr(d, d.Bytes(), binary.LittleEndian), nonce)
		})
	case markerLegacy:
		d.Skip(3)
		nonce := d.U32()
		if at := parseSockaddr(d, d.Raw(sizeLegacy), binary.BigEndian); at.IsValid() {
			a = CephAddr(KindV1, at, nonce)
		}
	default:
		d.Fail(fmt.Errorf("unknown address encoding %d", marker))
	}
	if d.Err() != nil {
		return Addr{}
	}
	return a
}

func parseSockaddr(d *denc.Decoder, sa []byte, familyOrder binary.ByteOrder) netip.AddrPort {
	if len(sa) < 2 {
		return netip.AddrPort{}
	}
	var ip netip.Addr
	switch family := familyOrder.Uint16(sa); {
	case family == 0:
		return netip.AddrPort{}
	case family == familyIPv4 && len(sa) >= sizeIPv4:
		ip = netip.AddrFrom4([4]byte(sa[4:]))
	case family == familyIPv6 && len(sa) >= sizeIPv6:
		ip = netip.AddrFrom16([16]byte(sa[8:]))
	default:
		d.Fail(fmt.Errorf("a socket address of family %d and %d bytes is neither IPv4 nor IPv6", family, len(sa)))
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(sa[2:]))
}
