package cephlab

import (
	"time"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// MonMapMessage returns the front of a mon_map message that Ceph accepts, for tests
// that play a monitor. The monitors are named a, b and so on.
func MonMapMessage(fsid denc.UUID, epoch uint32, monitors ...entity.AddrVec) []byte {
	var names []string
	byName := map[string]entity.AddrVec{}
	for i, addrs := range monitors {
		names = append(names, string(rune('a'+i)))
		byName[names[i]] = addrs
	}
	var e denc.Encoder
	e.Nested(func() {
		e.Struct(7, 6, func() {
			e.UUID(fsid)
			e.U32(epoch)
			e.Time(time.Time{})
			e.Time(time.Time{})
			for range 2 {
				e.Struct(1, 1, func() { e.U64(0) })
			}
			denc.EncodeList(&e, names, func(e *denc.Encoder, name string) {
				e.Text(name)
				e.Struct(3, 1, func() {
					e.Text(name)
					byName[name].Encode(e)
					e.U16(0)
				})
			})
			denc.EncodeList(&e, names, (*denc.Encoder).Text)
			e.U8(16) // The oldest release among the monitors.
		})
	})
	return e.Encoded()
}
