package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

const typePut, typeGet, typeDone, typeFailed = 1, 2, 3, 4

func (s *store) dispatch(in *messenger.Received) {
	key, answer := string(in.Front), messenger.Message{Type: typeFailed}
	if in.Type == typePut {
		s.values.Store(key, bytes.Clone(in.DataBytes()))
		answer.Type = typeDone
	} else if value, ok := s.values.Load(key); ok && in.Type == typeGet {
		answer.Type, answer.Data = typeDone, xio.Plain(value.([]byte))
	}
	_ = in.Reply(answer)
}

func daemon(ctx context.Context) {
	osd := must(messenger.New(messenger.Config{
		Name:                 entity.OSD(3),
		Dispatcher:           messenger.Dispatcher{Message: new(store).dispatch},
		AllowUnauthenticated: true,
	}))
	defer osd.Close()
	osd.SetPolicy(entity.TypeClient, messenger.StatelessServer().WithThrottle(256, 64<<20))
	check(osd.Bind(ctx, "tcp://127.0.0.1:0", "v2:127.0.0.1:0"))

	client := must(messenger.New(messenger.Config{Name: entity.Client(7)}))
	defer client.Close()
	via := func(kind entity.Kind) *messenger.Conn {
		return must(client.Connect(ctx, messenger.Peer{Name: osd.Name(), Addrs: osd.Addrs().Only(kind)}))
	}

	put := messenger.Message{Type: typePut, Front: []byte("colour"), Data: xio.Plain([]byte("green"))}
	must(via(entity.KindXio).Call(ctx, put)).Release()
	reply := must(via(entity.KindV2).Call(ctx, messenger.Message{Type: typeGet, Front: []byte("colour")}))
	defer reply.Release()
	fmt.Printf("%v says %s over %s\n", reply.Conn().Peer().Name, reply.DataBytes(), reply.Conn().Snapshot().Transport)
}
