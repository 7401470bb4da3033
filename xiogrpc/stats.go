package xiogrpc

import (
	"context"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
)

// A tracker tells stats handlers of one call. A nil one, for a call without any, does nothing.
type tracker struct {
	handlers []stats.Handler
	ctx      context.Context
	client   bool
	began    time.Time
}

func track(ctx context.Context, handlers []stats.Handler, client bool, info stats.RPCTagInfo) (context.Context, *tracker) {
	for _, h := range handlers {
		ctx = h.TagRPC(ctx, &info)
	}
	return ctx, &tracker{handlers, ctx, client, time.Now()}
}

func (t *tracker) tell(event stats.RPCStats) {
	for _, h := range t.handlers {
		h.HandleRPC(t.ctx, event)
	}
}

func (t *tracker) sent(m any, size int) {
	if t != nil {
		t.tell(&stats.OutPayload{Client: t.client, Payload: m, Length: size, CompressedLength: size, WireLength: size, SentTime: time.Now()})
	}
}

func (t *tracker) received(m any, size int) {
	if t != nil {
		t.tell(&stats.InPayload{Client: t.client, Payload: m, Length: size, CompressedLength: size, WireLength: size, RecvTime: time.Now()})
	}
}

// header is for the server's, at either end.
func (t *tracker) header(md metadata.MD) {
	switch {
	case t == nil:
	case t.client:
		t.tell(&stats.InHeader{Client: true, Header: md.Copy()})
	default:
		t.tell(&stats.OutHeader{Header: md.Copy()})
	}
}

func (t *tracker) trailer(md metadata.MD) {
	switch {
	case t == nil:
	case t.client:
		t.tell(&stats.InTrailer{Client: true, Trailer: md.Copy()})
	default:
		t.tell(&stats.OutTrailer{Trailer: md.Copy()})
	}
}

func (t *tracker) end(trailer metadata.MD, err error) {
	if t != nil {
		t.tell(&stats.End{Client: t.client, BeginTime: t.began, EndTime: time.Now(), Trailer: trailer, Error: err})
	}
}
