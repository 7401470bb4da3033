package xiogrpc

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
)

// This file has the blocks that travel beside messages. docs/wire-grpc.md specifies them.

// maxBlock bounds one, and so what its metadata can make a peer allocate.
const maxBlock = 1 << 20

var errBadBlock = errors.New("malformed metadata or status")

// An opening is what a client says besides its method and its messages.
type opening struct {
	codec   string        // empty for proto
	timeout time.Duration // of a stream; 0 is none
	md      metadata.MD
}

func (o *opening) append(b []byte) []byte {
	return appendMD(binary.AppendUvarint(appendText(b, o.codec), uint64(o.timeout)), o.md)
}

func parseOpening(block []byte) (opening, error) {
	p := newParser(block)
	o := opening{p.text(), time.Duration(p.number(math.MaxInt64)), p.md()}
	return o, p.err
}

// An ending is what a server says besides its messages.
type ending struct {
	header, trailer metadata.MD
	status          *status.Status // nil for OK
}

func (e *ending) append(b []byte) []byte {
	st := e.status.Proto()
	b = appendMD(appendMD(b, e.header), e.trailer)
	b = appendText(binary.AppendUvarint(b, uint64(uint32(st.GetCode()))), st.GetMessage())
	b = binary.AppendUvarint(b, uint64(len(st.GetDetails())))
	for _, detail := range st.GetDetails() {
		b = appendText(appendText(b, detail.GetTypeUrl()), detail.GetValue())
	}
	return b
}

func parseEnding(block []byte) (ending, error) {
	p := newParser(block)
	e := ending{header: p.md(), trailer: p.md()}
	st := &spb.Status{Code: int32(p.number(math.MaxUint32)), Message: p.text()}
	for n := p.count(); n > 0 && p.err == nil; n-- {
		st.Details = append(st.Details, &anypb.Any{TypeUrl: p.text(), Value: []byte(p.text())})
	}
	if st.Code != 0 {
		e.status = status.FromProto(st)
	}
	return e, p.err
}

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func appendMD(b []byte, md metadata.MD) []byte {
	var pairs int
	for _, values := range md {
		pairs += len(values)
	}
	b = binary.AppendUvarint(b, uint64(pairs))
	for key, values := range md {
		for _, value := range values {
			b = appendText(appendText(b, key), value)
		}
	}
	return b
}

// A parser ignores what follows the fields that it knows, which later versions may add.
type parser struct {
	rest []byte
	err  error
}

func newParser(block []byte) parser {
	if len(block) > maxBlock {
		return parser{err: errBadBlock}
	}
	return parser{rest: block}
}

func (p *parser) number(most uint64) uint64 {
	n, size := binary.Uvarint(p.rest)
	if size <= 0 || n > most {
		p.rest, p.err = nil, errBadBlock
		return 0
	}
	p.rest = p.rest[size:]
	return n
}

// count is a number of things that each take a byte at least.
func (p *parser) count() int {
	n := int(p.number(maxBlock))
	if n > len(p.rest) {
		p.rest, p.err = nil, errBadBlock
		return 0
	}
	return n
}

func (p *parser) text() string {
	n := p.count()
	text := string(p.rest[:n])
	p.rest = p.rest[n:]
	return text
}

func (p *parser) md() (md metadata.MD) {
	for n := p.count(); n > 0 && p.err == nil; n-- {
		if md == nil {
			md = metadata.MD{}
		}
		key := strings.ToLower(p.text())
		md[key] = append(md[key], p.text())
	}
	return md
}
