package monclient

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
)

var fsid = denc.UUID{1}

func vec(s string) entity.AddrVec { return must(entity.ParseAddrVec(s)) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// oldestMapMessage is what a monitor sends to a peer without features: addresses with no names.
func oldestMapMessage(addrs ...entity.Addr) []byte {
	var e denc.Encoder
	e.Nested(func() {
		e.U16(1)
		e.UUID(fsid)
		e.U32(3)
		denc.EncodeList(&e, addrs, func(e *denc.Encoder, a entity.Addr) {
			entity.Mon(0).Encode(e)
			a.Encode(e)
		})
		e.Zeros(16)
	})
	return e.Encoded()
}

// Decoding into the bootstrap map would give its address a second name.
func TestOldestMapReplacesTheBootstrapMapWhole(t *testing.T) {
	a, b := vec("v2:192.0.2.1:3300"), vec("v2:192.0.2.2:3300")
	c := &Client{monMap: bootstrapMap(Config{Monitors: []entity.AddrVec{a, b}})}
	c.takeMonMap(must(c.readMonMap(oldestMapMessage(a[0]))))
	if got, want := c.MonMap(), (MonMap{fsid, 3, []Monitor{{"0", a}}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestBadMapIsAnErrorAndChangesNothing(t *testing.T) {
	a, shared := vec("v2:192.0.2.1:3300"), vec("v2:192.0.2.2:3300,v2:192.0.2.1:3300")
	for want, front := range map[string][]byte{
		`"0" and "1" both have the address v2:192.0.2.1:3300`: oldestMapMessage(a[0], a[0]),
		`"a" and "b" both have the address v2:192.0.2.1:3300`: cephlab.MonMapMessage(fsid, 4, a, shared),
		"lists no monitor":       cephlab.MonMapMessage(fsid, 4),
		"is that of the cluster": cephlab.MonMapMessage(denc.UUID{2}, 4, a),
		"truncated":              cephlab.MonMapMessage(fsid, 4, a)[:40],
	} {
		bootstrap := bootstrapMap(Config{FSID: fsid, Monitors: []entity.AddrVec{a}})
		c := &Client{monMap: bootstrap.clone()}
		if _, err := c.readMonMap(front); !errors.Is(err, errBadMap) || !strings.Contains(err.Error(), want) || !reflect.DeepEqual(c.MonMap(), bootstrap) {
			t.Errorf("got %v and %+v, want %q", err, c.MonMap(), want)
		}
	}
}

func FuzzMaps(f *testing.F) {
	a := vec("v2:192.0.2.1:3300,v1:[2001:db8::1]:6789")
	f.Add(oldestMapMessage(a...))
	f.Add(cephlab.MonMapMessage(fsid, 1, a, vec("v2:192.0.2.2:3300")))
	f.Add(logMessage(3, "line"))
	f.Add(osdMapMessage(1, 2, true))
	f.Fuzz(func(t *testing.T, front []byte) {
		for _, kind := range mapKinds {
			_, _, _ = decodeUpdates(kind, front)
		}
		_, _, _ = decodeLog(front)
		_, _ = decodeOptions(front)
		_, _ = decodeReply("", typeTell, messenger.Message{Type: typeTellReply, Front: front})
		if m, err := new(Client).readMonMap(front); (err == nil) != (len(m.Monitors) > 0) {
			t.Fatalf("got %+v and %v", m, err)
		}
	})
}

func TestMapSaysWhichMonitorIsPreferred(t *testing.T) {
	monitors := map[string]preference{"192.0.2.1": {2, 9}, "192.0.2.2": {1, 0}, "192.0.2.3": {1, 5}}
	raw := denc.Encode(func(e *denc.Encoder) {
		e.Struct(7, 6, func() {
			e.Zeros(16 + 4 + 8 + 8)
			e.Struct(1, 1, func() {})
			e.Struct(1, 1, func() {})
			e.U32(3)
			for host, p := range monitors {
				e.Text(host)
				e.Struct(4, 1, func() {
					e.Text(host)
					vec("v2:" + host + ":1").Encode(e)
					e.U16(uint16(p.priority))
					e.U16(uint16(p.weight))
				})
			}
			denc.EncodeList(e, slices.Collect(maps.Keys(monitors)), (*denc.Encoder).Text)
		})
	})
	c := &Client{cfg: Config{Monitors: []entity.AddrVec{vec("v2:192.0.2.4:1")}}}
	c.takeMonMap(must(decodeMonMap(raw)))
	var got []string
	for _, candidate := range c.candidates() {
		got = append(got, candidate.addr.Host())
	}
	if !slices.Equal(got, []string{"192.0.2.3", "192.0.2.2", "192.0.2.1", "192.0.2.4"}) {
		t.Errorf("got %v", got)
	}
}
