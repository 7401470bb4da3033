package monclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

func TestArgumentsAreSentAsGiven(t *testing.T) {
	type ratio float32
	for _, c := range []struct {
		value any
		want  string
	}{
		{1.0, "1.0"}, {ratio(0.1), "0.1"}, {new(2.0), "2.0"}, {1e21, "1000000000000000000000.0"}, {1e-7, "0.0000001"},
		{[]float64{1, 0.5}, "[1.0,0.5]"}, {[]any{uint8(1), "1", true}, `[1,"1",true]`}, {int64(math.MaxInt64), "9223372036854775807"},
		{json.Number("1e3"), "1e3"}, {entity.OSD(3), `"osd.3"`}, {nil, ""},
		{"caf\xe9", "the argument x is not UTF-8"}, {[]string{"\xff"}, "the argument x is not UTF-8"}, {math.NaN(), "the argument x is NaN"},
	} {
		var sent struct{ X json.RawMessage }
		_, err := run(Command{Args: map[string]any{"x": c.value}}, func(text []byte) (Reply, error) { return Reply{}, json.Unmarshal(text, &sent) })
		if err != nil && (!errors.Is(err, messenger.ErrNotSent) || !strings.Contains(err.Error(), c.want)) || err == nil && string(sent.X) != c.want {
			t.Errorf("%#v: sent %s, %v", c.value, sent.X, err)
		}
	}
}

func TestWholeNumberThatIsRefusedGoesAgainInTheOtherForm(t *testing.T) {
	var sent []string
	refused := []string{"id", "weight", "weight"}
	_, _ = run(Command{Args: map[string]any{"id": 3.0, "weight": []int{1}, "format": nil}}, func(text []byte) (Reply, error) {
		sent = append(sent, string(text))
		return Reply{Errno: errnoInvalid, Status: fmt.Sprintf("bad or missing field '%s'", refused[len(sent)-1])}, nil
	})
	if got := strings.Join(sent, ""); got != `{"id":3.0,"prefix":"","weight":[1]}{"id":3,"prefix":"","weight":[1]}{"id":3,"prefix":"","weight":[1.0]}` {
		t.Errorf("sent %s", got)
	}
}

func TestErrorsMatchErrnos(t *testing.T) {
	for errno, want := range map[int]error{-2: fs.ErrNotExist, -11: syscall.EAGAIN, -13: syscall.EACCES, -95: syscall.EOPNOTSUPP} {
		if err := error(&CommandError{Reply: Reply{Errno: errno}}); !errors.Is(err, want) || errors.Is(err, syscall.EINVAL) {
			t.Errorf("%v does not match %v alone", err, want)
		}
	}
}

func TestTellRefusesWhatIsNoDaemon(t *testing.T) {
	c := connect(t, startMonitor(t, nil, nil))
	for _, daemon := range []string{"", "osd", "osd.x", "osd.-1", "mon", "mds.a", "1.", "1.g"} {
		if _, err := c.Tell(soon(t), daemon, Command{}); !errors.Is(err, messenger.ErrNotSent) || !strings.Contains(err.Error(), "cannot tell") {
			t.Errorf("%q: %v", daemon, err)
		}
	}
	if _, err := c.Tell(soon(t), "mon.z", Command{}); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("mon.z: %v", err)
	}
}

func TestCloseEndsATell(t *testing.T) {
	told := make(chan struct{})
	c := connect(t, startMonitor(t, nil, func(*messenger.Received) { close(told) }))
	go func() {
		<-told
		c.Close()
	}()
	for _, outcome := range []error{messenger.ErrOutcomeUnknown, messenger.ErrNotSent} {
		if _, err := c.Tell(soon(t), "mon.a", Command{}); !errors.Is(err, outcome) || !errors.Is(err, messenger.ErrClosed) {
			t.Errorf("got %v, want %v", err, outcome)
		}
	}
}

func logMessage(version uint64, lines ...string) []byte {
	return denc.Encode(func(e *denc.Encoder) {
		e.U64(version)
		e.Zeros(2 + 8 + 16)
		denc.EncodeList(e, lines, func(e *denc.Encoder, line string) {
			e.Struct(5, 5, func() {
				adminName.Encode(e)
				entity.Client(1).Encode(e)
				entity.AddrVec{}.Encode(e)
				e.Time(time.Unix(1, 0))
				e.U64(1)
				e.U16(3)
				e.Text(line)
				e.Text("cluster")
			})
		})
	})
}

func TestLogGoesOnAfterAFailover(t *testing.T) {
	var conn atomic.Pointer[messenger.Conn]
	c := connect(t, startMonitor(t, nil, func(in *messenger.Received) {
		conn.Store(in.Conn())
		d := denc.NewDecoder(in.Front)
		_, _ = d.U32(), d.Text()
		from := max(d.U64(), 7)
		for _, version := range []uint64{from, from - 1, from + 1} { // With a repeat in the middle.
			_ = in.Reply(messenger.Message{Type: typeLog, Front: logMessage(version, fmt.Sprint(version))})
		}
	}))
	var got []string
	for entry, err := range c.Log(soon(t)) {
		if err != nil || entry.From != adminName || entry.Level != "WRN" || entry.Channel != "cluster" || entry.Time.Unix() != 1 {
			t.Fatalf("got %+v, %v", entry, err)
		}
		if got = append(got, entry.Text); len(got) == 2 {
			conn.Load().MarkDown()
		} else if len(got) == 4 {
			break
		}
	}
	if fmt.Sprint(got) != "[7 8 9 10]" {
		t.Errorf("got %v", got)
	}
}
