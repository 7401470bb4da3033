package xiogrpc

import (
	"bytes"
	"reflect"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// The bytes are a promise to other versions.
func TestEncoding(t *testing.T) {
	md := metadata.Pairs("k", "a", "k", "")
	if got := (&opening{"json", 300, md}).append(nil); string(got) != "\x04json\xac\x02\x02\x01k\x01a\x01k\x00" {
		t.Errorf("the opening is %q", got)
	}
	b := newFrame(frameEnding)
	b.appendEnding(&ending{trailer: md, status: status.New(codes.NotFound, "no")})
	var got bytes.Buffer
	if err := b.writeFrame(&got); err != nil || got.String() != "\x04\x0e\x00\x00\x00\x00\x02\x01k\x01a\x01k\x00\x05\x02no\x00" {
		t.Errorf("the ending is %q, %v", &got, err)
	}
}

func FuzzBlocks(f *testing.F) {
	f.Add([]byte("\x04json\xac\x02\x02\x01k\x01a\x01K\x00"))
	f.Add([]byte("\x00\x01\x01k\x01a\x05\x02no\x01\x01t\x01v"))
	f.Fuzz(func(t *testing.T, block []byte) {
		if o, err := parseOpening(block); err == nil {
			if again, err := parseOpening(o.append(nil)); err != nil || !reflect.DeepEqual(again, o) {
				t.Errorf("%+v came back as %+v, %v", o, again, err)
			}
		}
		if e, err := parseEnding(block); err == nil {
			again, err := parseEnding(e.append(nil))
			if err != nil || !reflect.DeepEqual(again.header, e.header) || !reflect.DeepEqual(again.trailer, e.trailer) || !proto.Equal(again.status.Proto(), e.status.Proto()) {
				t.Errorf("%+v came back as %+v, %v", e, again, err)
			}
		}
	})
}
