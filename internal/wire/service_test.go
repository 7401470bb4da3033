package wire

import (
	"bytes"
	"errors"
	"testing"
)

func FuzzMetadata(f *testing.F) {
	f.Add(AppendMetadata([]byte("header"), []byte("metadata")))
	f.Add([]byte{1, 0})
	f.Add([]byte{0})
	f.Fuzz(func(t *testing.T, whole []byte) {
		whole = whole[:min(len(whole), MaxHeader)]
		header, metadata, ok := SplitMetadata(whole)
		if ok && !bytes.Equal(AppendMetadata(header, metadata), whole) {
			t.Fatalf("%q was split into %q and %q", whole, header, metadata)
		}
		frame := AppendMessage(nil, &Message{Type: TypeCall, Flags: FlagMetadata, Header: whole}, 1, true)
		if _, err := Measure(frame, true); ok != (err == nil) || !ok && !errors.Is(err, ErrProtocol) {
			t.Fatalf("a frame with the header %q gave %v", whole, err)
		}
	})
}

func FuzzFailure(f *testing.F) {
	f.Add(AppendFailure(nil, -7, "data"))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, segment []byte) {
		code, data := ParseFailure(segment)
		if fits := len(segment) >= codeSize && len(data) <= MaxData; (code != 0 || data != "") && (!fits || !bytes.Equal(AppendFailure(nil, code, data), segment)) {
			t.Fatalf("%q gave %d and %q", segment, code, data)
		}
	})
}
