package xiogrpc

import (
	"bytes"
	"cmp"
	"math"
	"reflect"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// gRPC's own defaults.
const (
	defaultMaxRecv = 4 << 20
	defaultMaxSend = math.MaxInt32
)

// A codec is one of gRPC's, of either version.
type codec struct {
	v1 encoding.Codec
	v2 encoding.CodecV2
	// stock says that it is gRPC's own for protobuf, whose work we can do without its buffers.
	stock bool
}

func findCodec(name string) (c codec, err error) {
	name = cmp.Or(name, protocodec.Name)
	if c.v1 = encoding.GetCodec(name); c.v1 != nil {
		return c, nil
	}
	if c.v2 = encoding.GetCodecV2(name); c.v2 == nil {
		return c, status.Errorf(codes.Internal, "xiogrpc: no codec is registered as %.100q", name)
	}
	t := reflect.TypeOf(c.v2)
	c.stock = t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "google.golang.org/grpc/encoding/proto"
	return c, nil
}

// encode appends m to b, and returns its size.
func (c *codec) encode(b *buffer, m any, limit int) (size int, err error) {
	out := b.bytes
	switch message, isProto := m.(proto.Message); {
	case m == nil:
	case c.stock && isProto:
		out, err = proto.MarshalOptions{}.MarshalAppend(out, message)
	case c.v1 != nil:
		var encoded []byte
		encoded, err = c.v1.Marshal(m)
		out = append(out, encoded...)
	default:
		var parts mem.BufferSlice
		parts, err = c.v2.Marshal(m)
		for _, part := range parts {
			out = append(out, part.ReadOnlyData()...)
		}
		parts.Free()
	}
	if err != nil {
		return 0, status.Errorf(codes.Internal, "xiogrpc: encoding a message: %v", err)
	}
	if size, limit = len(out)-len(b.bytes), min(limit, defaultMaxSend); size > limit {
		return 0, tooLarge("to send", int64(size), limit)
	}
	b.bytes = out
	return size, nil
}

// decode gives other codecs a copy, which they may keep.
func (c *codec) decode(data []byte, m any, limit int) (err error) {
	switch message, isProto := m.(proto.Message); {
	case len(data) > limit:
		return tooLarge("received", int64(len(data)), limit)
	case c.stock && isProto:
		err = proto.Unmarshal(data, message)
	case c.v1 != nil:
		err = c.v1.Unmarshal(bytes.Clone(data), m)
	default:
		err = c.v2.Unmarshal(mem.BufferSlice{mem.SliceBuffer(bytes.Clone(data))}, m)
	}
	if err != nil {
		return status.Errorf(codes.Internal, "xiogrpc: decoding a message: %v", err)
	}
	return nil
}
