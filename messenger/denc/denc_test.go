package denc_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/goxio/goxio/messenger/denc"
)

type object struct {
	Name   string
	Size   int64
	Snaps  []uint64
	Attrs  map[string]string
	Stored time.Time // Since version 2.
}

func (o object) encode(e *denc.Encoder) {
	e.Struct(2, 1, func() {
		e.Text(o.Name)
		e.I64(o.Size)
		denc.EncodeList(e, o.Snaps, (*denc.Encoder).U64)
		denc.EncodeMap(e, o.Attrs, (*denc.Encoder).Text, (*denc.Encoder).Text)
		e.Time(o.Stored)
	})
}

func decodeObject(d *denc.Decoder) (o object) {
	d.Struct(2, func(version uint8) {
		o.Name, o.Size = d.Text(), d.I64()
		o.Snaps = denc.DecodeList(d, (*denc.Decoder).U64)
		o.Attrs = denc.DecodeMap(d, (*denc.Decoder).Text, (*denc.Decoder).Text)
		if version >= 2 {
			o.Stored = d.Time()
		}
	})
	return o
}

func Example() {
	var e denc.Encoder
	e.Struct(2, 1, func() {
		e.Text("rbd")
		e.U64(4096) // Added in version 2.
	})
	e.Bool(true)

	// A decoder of version 1 skips the field that it does not know.
	d := denc.NewDecoder(e.Encoded())
	d.Struct(1, func(uint8) { fmt.Println(d.Text()) })
	fmt.Println(d.Bool(), d.Err())
	// Output:
	// rbd
	// true <nil>
}

func TestKnownBytes(t *testing.T) {
	got := hex.EncodeToString(denc.Encode(func(e *denc.Encoder) {
		e.Struct(3, 2, func() {
			e.I16(-2)
			e.Text("ab")
			e.Duration(1500 * time.Millisecond)
		})
		denc.EncodeMap(e, map[uint8]bool{2: false, 1: true}, (*denc.Encoder).U8, (*denc.Encoder).Bool)
	}))
	if want := "030210000000" + "feff" + "020000006162" + "010000000065cd1d" + "0200000001010200"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestRoundTripAndEveryTruncation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := object{
			Name:   rapid.String().Draw(t, "name"),
			Size:   rapid.Int64().Draw(t, "size"),
			Snaps:  rapid.SliceOfN(rapid.Uint64(), 1, 4).Draw(t, "snaps"),
			Attrs:  rapid.MapOfN(rapid.String(), rapid.String(), 1, 4).Draw(t, "attrs"),
			Stored: time.Unix(int64(rapid.Uint32Min(1).Draw(t, "stored")), 7),
		}
		raw := denc.Encode(want.encode)
		d := denc.NewDecoder(raw)
		if got := decodeObject(d); d.Err() != nil || d.Remaining() != 0 || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, d.Err())
		}
		for n := range raw {
			d := denc.NewDecoder(raw[:n])
			if decodeObject(d); !errors.Is(d.Err(), denc.ErrTruncated) {
				t.Fatalf("%d of %d bytes: %v", n, len(raw), d.Err())
			}
		}
	})
}

func TestBadInput(t *testing.T) {
	for name, c := range map[string]struct {
		input string
		read  func(*denc.Decoder)
		want  string
	}{
		"false count": {"ffffffff00", func(d *denc.Decoder) { denc.DecodeList(d, decodeObject) },
			"denc: truncated input: need 4294967295 bytes at offset 4, have 1"},
		"field leaves its struct": {"01010100000001020304", func(d *denc.Decoder) { d.Struct(1, func(uint8) { d.U32() }) },
			"denc: truncated input: need 4 bytes at offset 6, have 1"},
		"too new": {"040300000000", func(d *denc.Decoder) { decodeObject(d) },
			"denc: struct is too new: version 4 needs a decoder of version 3, this one has 2"},
		"repeated key": {"0200000007010702", func(d *denc.Decoder) { denc.DecodeMap(d, (*denc.Decoder).U8, (*denc.Decoder).U8) },
			"denc: map key 7 is repeated"},
	} {
		raw, _ := hex.DecodeString(c.input)
		d := denc.NewDecoder(raw)
		if c.read(d); fmt.Sprint(d.Err()) != c.want {
			t.Errorf("%s: %v", name, d.Err())
		}
	}
}

func TestUUID(t *testing.T) {
	const dashed, plain = "01234567-89ab-cdef-0123-456789abcdef", "0123456789abcdef0123456789abcdef"
	for _, good := range []string{dashed, "01234567-89AB-cdef-0123-456789abcdef", plain, "{" + dashed + "}", "{" + plain + "}"} {
		if id, err := denc.ParseUUID(good); err != nil || id.String() != dashed {
			t.Errorf("%q: got %v, %v", good, id, err)
		}
	}
	for _, bad := range []string{"", "{", "{}", "{" + dashed, dashed + "}", dashed + "00", plain + "00", plain[2:], "01234567-" + plain[8:]} {
		if _, err := denc.ParseUUID(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(denc.Encode(object{Name: "a", Snaps: []uint64{1}, Attrs: map[string]string{"k": "v"}}.encode))
	f.Fuzz(func(t *testing.T, raw []byte) {
		d := denc.NewDecoder(raw)
		first := decodeObject(d)
		if d.Err() != nil {
			return
		}
		again := decodeObject(denc.NewDecoder(denc.Encode(first.encode)))
		first.Stored, again.Stored = time.Time{}, time.Time{} // Excess nanoseconds may carry out of 32 bits.
		if !reflect.DeepEqual(first, again) {
			t.Fatalf("%+v became %+v", first, again)
		}
	})
}
