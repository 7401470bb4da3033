package xiowire

import (
	"errors"
	"reflect"
	"testing"

	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

func FuzzHello(f *testing.F) {
	addrs := entity.AddrVec{entity.MustParseAddr("tcp://127.0.0.1:1"), entity.MustParseAddr("shm:///a")}
	full := hello{name: entity.OSD(3), features: 7, required: 1, instance: 5, cookie: 6, confirm: true, addrs: addrs, targetType: entity.TypeMon, targetAddrs: addrs[:1]}
	if got, err := decodeHello(full.encode()); err != nil || !reflect.DeepEqual(got, full) {
		f.Fatalf("%+v came back as %+v, %v", full, got, err)
	}
	f.Add(full.encode())
	f.Add(full.encode()[:40])
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := decodeHello(b)
		if err != nil {
			if !errors.Is(err, wire.ErrProtocol) {
				t.Fatalf("%v is not a protocol error", err)
			}
			return
		}
		if again, err := decodeHello(h.encode()); err != nil || !reflect.DeepEqual(again, h) {
			t.Fatalf("%+v came back as %+v, %v", h, again, err)
		}
	})
}

func TestIdentifying(t *testing.T) {
	for given, want := range map[string]string{
		"shm:///a,tcp://10.0.0.1:1,v2:10.0.0.1:2,rdma://h:3": "[tcp://10.0.0.1:1,rdma://h:3]",
		"shm:///a":                               "shm:///a",
		"tcp://:1,tcp://0.0.0.0:1,rdma://[::]:1": "[]",
		"shm:///a,tcp://:1":                      "[]",
	} {
		addrs, err := entity.ParseAddrVec(given)
		if got := Identifying(addrs).String(); err != nil || got != want {
			t.Errorf("%s gave %s, %v; want %s", given, got, err, want)
		}
	}
}
