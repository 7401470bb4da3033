package monclient

import (
	"errors"
	"reflect"
	"strings"
	"testing"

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
	if err := c.takeMonMap(oldestMapMessage(a[0])); err != nil {
		t.Fatal(err)
	}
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
		if err := c.takeMonMap(front); !errors.Is(err, errBadMap) || !strings.Contains(err.Error(), want) || !reflect.DeepEqual(c.MonMap(), bootstrap) {
			t.Errorf("got %v and %+v, want %q", err, c.MonMap(), want)
		}
	}
}

func FuzzMaps(f *testing.F) {
	a := vec("v2:192.0.2.1:3300,v1:[2001:db8::1]:6789")
	f.Add(oldestMapMessage(a...))
	f.Add(cephlab.MonMapMessage(fsid, 1, a, vec("v2:192.0.2.2:3300")))
	f.Add(osdMapMessage(1, 2, true))
	f.Fuzz(func(t *testing.T, front []byte) {
		for _, kind := range mapKinds {
			_, _, _ = decodeUpdates(kind, front)
		}
		var c Client
		if err := c.takeMonMap(front); (err == nil) != (len(c.monMap.Monitors) > 0) {
			t.Fatalf("got %+v and %v", c.monMap, err)
		}
	})
}
