package xio_test

import (
	"encoding/binary"
	"net"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/xio"
)

func TestIPv6AndHostNames(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1", "localhost"} {
		t.Run(host, func(t *testing.T) {
			probe, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
			if err != nil {
				t.Skipf("this host lacks the address: %v", err)
			}
			probe.Close()
			e := endpoint(t, xio.Config{})
			bound := listen(t, e, echoing, "tcp://"+net.JoinHostPort(host, "0"))[0]
			s := dial(t, e, "tcp://"+net.JoinHostPort(host, bound[strings.LastIndexByte(bound, ':')+1:]))
			wantEcho(t, s, []byte(host))
			if got := s.Snapshot().Remote; got != bound {
				t.Errorf("reached %s, want %s", got, bound)
			}
		})
	}
}

// Its segments are overlapping views of one buffer, so that only the receiver needs the memory.
func TestOneGibibyte(t *testing.T) {
	if race.Enabled || testing.Short() {
		t.Skip("too slow under the race detector, or for -short")
	}
	const segment = 1 << 30 / xio.MaxSegments
	client := endpoint(t, xio.Config{})
	b, err := client.Pool().TryGet(segment + 8*xio.MaxSegments)
	must(t, err)
	defer b.Release()
	for i := range b.Len() / 8 {
		binary.LittleEndian.PutUint64(b.Bytes()[8*i:], uint64(i))
	}
	var m xio.Message
	for i := range xio.MaxSegments {
		m.Data = append(m.Data, xio.Segment{Bytes: b.Bytes()[8*i:][:segment], Buffer: b})
	}
	s := dial(t, client, listen(t, endpoint(t, xio.Config{}), xio.Handler{Message: func(r *xio.Request) {
		intact := r.Len() == 1<<30
		for i := 0; intact && i < len(m.Data); i++ {
			intact = string(r.Data[i].Bytes) == string(m.Data[i].Bytes)
		}
		if intact {
			_ = r.Reply(xio.Message{})
		}
	}}, loopback)...)
	reply, err := s.Call(t.Context(), m)
	must(t, err)
	reply.Release()
}
