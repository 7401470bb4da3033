package compat

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

// Types that stand for something live, such as an Endpoint, come from their constructors alone.
func TestZeroValuesAreSafe(t *testing.T) {
	for _, value := range []any{
		xio.Message{}, xio.Handle{}, xio.Throttle{}, xio.RejectError{}, xio.RemoteError{}, xio.EventKind(0),
		session.State(0), nexus.State(0), messenger.Message{}, messenger.Policy{},
		entity.Addr{}, entity.AddrVec{}, entity.Name{}, entity.Type(0), entity.Features(0),
		denc.Encoder{}, denc.Decoder{}, denc.UUID{}, cephconf.Config{},
		cephx.Key{}, cephx.KeyType(0), cephx.Name{}, cephx.Identity{}, monclient.CommandError{},
	} {
		pointer := reflect.PointerTo(reflect.TypeOf(value))
		for method := range pointer.Methods() {
			t.Run(fmt.Sprintf("%T.%s", value, method.Name), func(t *testing.T) {
				defer func() {
					if cause := recover(); cause != nil {
						t.Errorf("it panics: %v", cause)
					}
				}()
				if method.Name == "Format" {
					_ = fmt.Sprint(value)
				} else {
					method.Func.Call(blankArguments(method.Type))
				}
			})
		}
	}
	(*xio.Reply)(nil).Release()
	(*messenger.Received)(nil).Release()
}

// blankArguments returns zero values, with pointers to zero values and functions that do nothing.
func blankArguments(signature reflect.Type) (arguments []reflect.Value) {
	for parameter := range signature.Ins() {
		switch parameter.Kind() {
		case reflect.Pointer:
			arguments = append(arguments, reflect.New(parameter.Elem()))
		case reflect.Func:
			arguments = append(arguments, reflect.MakeFunc(parameter, func([]reflect.Value) []reflect.Value { return nil }))
		default:
			arguments = append(arguments, reflect.Zero(parameter))
		}
	}
	if signature.IsVariadic() {
		arguments = arguments[:len(arguments)-1]
	}
	return arguments
}
