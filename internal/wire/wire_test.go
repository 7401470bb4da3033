package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

func segments(parts ...string) (data []mempool.Segment) {
	for _, p := range parts {
		data = append(data, mempool.Segment{Bytes: []byte(p)})
	}
	return data
}

// This is the example in docs/wire.md.
func TestTheBytesOfACall(t *testing.T) {
	m := Message{Type: TypeCall, Seq: 1, Slot: 2, Detail: 1000, Header: []byte("hi"), Data: segments("123456789")}
	want := "a53f009f 2e00 d1ff 03 00 0100 07000000 09000000 0100000000000000 02000000 e8030000 09000000 839206e3 6869 313233343536373839"
	if got := hex.EncodeToString(AppendMessage(nil, &m, 7, true)); got != strings.ReplaceAll(want, " ", "") {
		t.Fatalf("got %s", got)
	}
}

func TestTypeNumbersAreFixed(t *testing.T) {
	want := "send receipt call reply chunk ack grant cancel want yield probe remote " +
		"auth setup accept hello welcome fin fin-ack detach link-setup link-close beat"
	for i, name := range strings.Fields(want) {
		if got := Type(i + 1).String(); got != name {
			t.Errorf("type %d is %s, want %s", i+1, got, name)
		}
	}
	if TypeRemote != 12 || TypeBeat != 23 || CodeClosing != 11 || FlagRemote != 0x80 {
		t.Error("the constants have moved")
	}
}

func TestMeasureRefuses(t *testing.T) {
	message := func(m Message) []byte { m.Type = max(m.Type, TypeSend); return AppendMessage(nil, &m, 1, true) }
	sealed := func(p Prefix, head, body int) []byte {
		f := make([]byte, head+body)
		p.Seal(f[:head], body, true)
		return f
	}
	overrun := message(Message{Data: segments("abc")})
	Prefix{Type: TypeSend, Segments: 1}.Seal(overrun[:len(overrun)-3], 2, true)
	for text, frame := range map[string][]byte{
		"frame head of 16385":    sealed(Prefix{Type: TypeAuth}, MaxHead+1, 0),
		"body of 16385":          sealed(Prefix{Type: TypeSend}, tableOffset, MaxBody+1),
		"ack frame of only":      sealed(Prefix{Type: TypeAck}, PrefixSize+39, 0),
		"fin frame with a body":  sealed(Prefix{Type: TypeFin}, PrefixSize, 1),
		"a head of 20 bytes":     sealed(Prefix{Type: TypeSend}, PrefixSize, 0),
		"1 bytes after":          sealed(Prefix{Type: TypeSend}, tableOffset, 1),
		"overruns":               overrun,
		"257 segments":           message(Message{Data: make([]mempool.Segment, MaxSegments+1)}),
		"a head of 4133":         message(Message{Header: make([]byte, MaxHeader+1)}),
		"flags 0x2 and 0":        message(Message{Flags: FlagAnnounced}),
		"flags 0x6":              message(Message{Flags: FlagAnnounced | FlagLent, Data: segments("a")}),
		"a tombstone of a call":  message(Message{Type: TypeCall, Flags: FlagVoid, Data: segments("a")}),
		"a tombstone of a reply": message(Message{Type: TypeReply, Flags: FlagVoid}),
	} {
		if _, err := Measure(frame, true); !errors.Is(err, ErrProtocol) || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestTheLargestControlFramesFit(t *testing.T) {
	terms := Terms{Features: 1<<64 - 1, Required: 1<<64 - 1, Data: make([]byte, MaxData)}
	addresses := make([]string, MaxAddresses)
	for i := range addresses {
		addresses[i] = strings.Repeat("a", MaxAddress)
	}
	reason := Text(strings.Repeat("é", MaxText))
	for _, v := range []any{Setup{Terms: terms}, Accept{Terms: terms, Portals: addresses}, Farewell{Reason: reason, Data: terms.Data, Addresses: addresses}} {
		if n := PrefixSize + len(Marshal(v)); n > MaxHead {
			t.Errorf("%T takes %d bytes", v, n)
		}
	}
}

// FuzzMeasure uses every accessor that an accepted frame allows, and encodes its message again.
func FuzzMeasure(f *testing.F) {
	for _, flags := range []Flags{0, FlagAnnounced, FlagLent} {
		m := Message{Type: TypeCall, Flags: flags, Seq: 9, Header: []byte("h"), Data: segments("ab", "", "c"), Loan: transport.Loan{ID: 4}}
		f.Add(AppendMessage(nil, &m, 1, false))
	}
	f.Add(AppendMessage(nil, &Message{Type: TypeReply, Seq: 9, Header: []byte("h"), Data: segments("abc")}, 1, true))
	f.Add(Chunk{Seq: 1, Size: 5}.Append(nil, 0, 1, false))
	f.Add(Prefix{Type: TypeAck}.AppendWords(nil, 0, false, 1, 2, 3, 4, 5))
	f.Fuzz(func(t *testing.T, p []byte) {
		if len(p) >= PrefixSize {
			p = bytes.Clone(p)
			p[6], p[7] = ^p[4], ^p[5]
		}
		checkShortCut(t, p, true)
		checkShortCut(t, p, false)
		size, err := Measure(p, false)
		if err == nil && (size < PrefixSize || size > MaxHead+MaxBody) {
			t.Fatalf("a size of %d", size)
		}
		if err != nil || size > len(p) {
			return
		}
		for _, cut := range []int{0, size / 2, size - 1} {
			if need, err := Measure(p[:cut], false); err != nil || need <= cut || need > size {
				t.Fatalf("the first %d of %d bytes need %d: %v", cut, size, need, err)
			}
		}
		frame := Frame(p[:size:size])
		for i := range int(wordCounts[frame.Type()]) {
			frame.Word(i)
		}
		if frame.Type() == TypeChunk {
			frame.Chunk()
		}
		if frame.Type().IsMessage() {
			checkMessage(t, frame)
		}
	})
}

// checkShortCut demands that MeasureSimple takes exactly the simple messages that Measure does.
func checkShortCut(t *testing.T, p []byte, checksums bool) {
	want := 0
	for {
		f := Frame(p[want:])
		size, err := Measure(f, checksums)
		if err != nil || size > len(f) || !f.Type().IsMessage() || f[9] != 0 || f.Segments() > 1 || f.Channel() != 1 {
			break
		}
		header, data, rest := f.Simple()
		var wantSum uint32
		if f.Segments() > 0 {
			_, wantSum = f.Segment(0)
		}
		dataSize, sum := f.SimpleSegment()
		if !f.IsSimple(f.Type()) || !bytes.Equal(header, f.Header()) || len(data) != dataSize || sum != wantSum || len(rest) != len(f)-size {
			t.Fatalf("%x has the parts %x, %x and %x", f[:size], header, data, sum)
		}
		want += size
	}
	if got := MeasureSimple(p, 1, checksums); got != want {
		t.Fatalf("the short cut takes %d bytes of %x, want %d", got, p, want)
	}
}

func simpleMessages() []*Message {
	all := []*Message{{Type: TypeSend, Header: []byte("no data")}}
	for i, data := range []string{"", "abc", strings.Repeat("x", 300)} {
		all = append(all, &Message{Type: TypeReceipt + Type(i), Seq: 1 << 40, Slot: 7, Detail: 9, Header: []byte(data[:len(data)/3]), Data: segments(data)})
	}
	return append(all, &Message{Type: TypeReply})
}

func TestTheShortCutWritesTheSameBytes(t *testing.T) {
	for room := range 1 << 10 {
		var want []byte
		got, checksums := bytes.Repeat([]byte{0xff}, room)[:0], room%2 == 0
		for _, m := range simpleMessages() {
			got, want = AppendSimple(got, m, 5), AppendMessage(want, m, 5, checksums)
		}
		if checksums {
			SumSimple(got)
		}
		if !bytes.Equal(got, want) {
			t.Errorf("got %x, want %x", got, want)
		}
	}
}

func TestTheShortCutSumsEverySize(t *testing.T) {
	text := strings.Repeat("abcdefghijk", 30)
	var got, want []byte
	for header := range 17 {
		for size := range 300 {
			m := &Message{Type: TypeCall, Header: []byte(text[1:][:header]), Data: segments(text[:size])}
			got, want = AppendSimple(got, m, 1), AppendMessage(want, m, 1, true)
		}
	}
	if SumSimple(got); !bytes.Equal(got, want) {
		t.Error("it writes other checksums")
	}
	if size := MeasureSimple(want, 1, true); size != len(want) {
		t.Errorf("it takes %d of %d bytes", size, len(want))
	}
}

func TestTheShortCutAgreesUnderEveryBitFlip(t *testing.T) {
	var run []byte
	for _, m := range simpleMessages() {
		run = AppendMessage(run, m, 1, true)
	}
	if got := MeasureSimple(run, 1, true); got != len(run) {
		t.Fatalf("it takes %d of %d bytes", got, len(run))
	}
	for bit := range 8 * len(run) {
		damaged := bytes.Clone(run)
		damaged[bit/8] ^= 1 << (bit % 8)
		checkShortCut(t, damaged, true)
		checkShortCut(t, damaged, false)
		checkShortCut(t, run[:bit/8], true)
	}
}

func checkMessage(t *testing.T, f Frame) {
	m := Message{Type: f.Type(), Flags: Flags(f[9]), Slot: f.Slot(), Detail: f.Detail(), Seq: f.Seq(), Header: f.Header()}
	if f.Has(FlagLent) {
		m.Loan = f.Loan()
	}
	want, body := bytes.Clone(f), f[f.HeadSize():]
	clear(want[:4])
	for i := range f.Segments() {
		size, _ := f.Segment(i)
		if size > MaxBody {
			return
		}
		data := make([]byte, size)
		m.Data, body = append(m.Data, mempool.Segment{Bytes: data}), body[copy(data, body):]
		clear(want[tableOffset+8*i+4:][:4])
	}
	if got := AppendMessage(nil, &m, f.Channel(), false); !bytes.Equal(got, want) || f.Cost() < int64(len(f)) {
		t.Fatalf("%x is encoded again as %x, and costs %d", want, got, f.Cost())
	}
}

// FuzzControl decodes a payload as each control frame, within bounded memory.
func FuzzControl(f *testing.F) {
	terms := Terms{Features: 1, Window: 2, Lossy: true, Data: []byte("d")}
	samples := []any{
		LinkSetup{Newest: 1}, Setup{Token: Token{1, 2}, Terms: terms}, Accept{Terms: terms, Portals: []string{"p"}},
		Hello{Epoch: 1}, Position{Handled: 1}, Fin{Reason: "r"}, Farewell{Code: CodeRedirect, Addresses: []string{"a"}},
	}
	for _, v := range samples {
		f.Add(Marshal(v))
	}
	for _, key := range []string{"portals", "data", "reason", "token", "other"} {
		for _, huge := range []byte{0xc6, 0xc9, 0xdb, 0xdd, 0xdf} { // bytes, extension, string, array and map of 2^31 entries
			f.Add(append(append([]byte{0x81, 0xa0 | byte(len(key))}, key...), huge, 0x7f, 0xff, 0xff, 0xff))
		}
	}
	f.Add(append([]byte{0x81, 0xa1, 'x'}, bytes.Repeat([]byte{0x91}, 9000)...))
	f.Fuzz(func(t *testing.T, payload []byte) {
		frame := Frame(Prefix{Type: TypeSetup}.Append(nil, payload[:min(len(payload), MaxHead-PrefixSize)], false))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for _, sample := range samples {
			v, again := reflect.New(reflect.TypeOf(sample)).Interface(), reflect.New(reflect.TypeOf(sample)).Interface()
			if err := frame.Decode(v); err != nil {
				if !errors.Is(err, ErrProtocol) {
					t.Fatal(err)
				}
				continue
			}
			encoded := Marshal(v)
			if len(encoded) > MaxHead {
				continue
			}
			if err := Frame(Prefix{}.Append(nil, encoded, false)).Decode(again); err != nil || !bytes.Equal(Marshal(again), encoded) {
				t.Fatalf("%+v comes back as %+v: %v", v, again, err)
			}
		}
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > uint64(len(samples)*(32<<10+64*len(frame))) {
			t.Fatalf("%d bytes allocate %d", len(frame), after.TotalAlloc-before.TotalAlloc)
		}
	})
}
