package messenger_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// listening starts osd.0 on loopback.
func listening(ctx context.Context, d messenger.Dispatcher) (*messenger.Messenger, messenger.Peer) {
	m, err := messenger.New(messenger.Config{Name: entity.OSD(0), Dispatcher: d, AllowUnauthenticated: true})
	check(err)
	check(m.Bind(ctx, "tcp://127.0.0.1:0"))
	return m, messenger.Peer{Name: m.Name(), Addrs: m.Addrs()}
}

// A daemon answers a client's call.
func Example() {
	ctx := context.Background()
	daemon, err := messenger.New(messenger.Config{
		Name:                 entity.OSD(3),
		AllowUnauthenticated: true,
		Dispatcher: messenger.Dispatcher{Message: func(in *messenger.Received) {
			greeting := fmt.Appendf(nil, "%s, %v", in.Front, in.Conn().Peer().Name)
			check(in.Reply(messenger.Message{Front: greeting}))
		}},
	})
	check(err)
	defer daemon.Close()
	daemon.SetPolicy(entity.TypeClient, messenger.StatelessServer().WithThrottle(256, 64<<20))
	check(daemon.Bind(ctx, "tcp://127.0.0.1:0"))

	client, err := messenger.New(messenger.Config{Name: entity.Client(7)})
	check(err)
	defer client.Close()
	conn, err := client.Conn(messenger.Peer{Name: entity.OSD(3), Addrs: daemon.Addrs()})
	check(err)
	reply, err := conn.Call(ctx, messenger.Message{Type: 1, Front: []byte("hello")})
	check(err)
	defer reply.Release()
	fmt.Printf("%s\n", reply.Front)
	// Output: hello, client.7
}

// A message that is queued before the handshake is still encoded for the peer that gets it.
func ExampleMessage_encode() {
	const featureWideEpoch entity.Features = 1 << 62
	ctx := context.Background()
	older, peer := listening(ctx, messenger.Dispatcher{Message: func(in *messenger.Received) {
		fmt.Println("version", in.Version, "with epoch", denc.NewDecoder(in.Front).U32())
	}})
	defer older.Close()

	newer, err := messenger.New(messenger.Config{Name: entity.Mon(0), Features: entity.FeaturesCeph | featureWideEpoch})
	check(err)
	check(newer.SendTo(ctx, peer, messenger.Message{Type: 2, Encode: func(shared entity.Features, m *messenger.Message) error {
		if shared.Has(featureWideEpoch) {
			m.Version, m.Front = 2, denc.Encode(func(e *denc.Encoder) { e.U64(41) })
		} else {
			m.Version, m.Front = 1, denc.Encode(func(e *denc.Encoder) { e.U32(41) })
		}
		return nil
	}}))
	check(newer.Shutdown(ctx)) // waits until the message is handled
	// Output: version 1 with epoch 41
}

// Fast dispatch and callbacks keep many calls in flight with no goroutine for any.
func ExampleConn_Start() {
	ctx := context.Background()
	daemon, peer := listening(ctx, messenger.Dispatcher{Fast: func(in *messenger.Received) bool {
		check(in.Reply(messenger.Message{Front: []byte{in.Front[0] * in.Front[0]}}))
		return true
	}})
	defer daemon.Close()

	client, err := messenger.New(messenger.Config{Name: entity.Client(1)})
	check(err)
	defer client.Close()
	conn, err := client.Connect(ctx, peer)
	check(err)
	squares := make(chan byte, 3)
	op := messenger.Op{OnReply: func(reply *messenger.Received, err error) {
		check(err)
		squares <- reply.Front[0]
	}}
	for _, n := range []byte{2, 3, 4} {
		check(conn.Start(ctx, messenger.Message{Front: []byte{n}}, op))
	}
	fmt.Println(<-squares, <-squares, <-squares)
	// Output: 4 9 16
}

// SendTo dials as needed and only queues. Flush says that the peer has handled everything.
func ExampleMessenger_SendTo() {
	ctx := context.Background()
	replica, peer := listening(ctx, messenger.Dispatcher{Message: func(in *messenger.Received) {
		fmt.Printf("%v says %s\n", in.Conn().Peer().Name, in.Front)
	}})
	defer replica.Close()

	primary, err := messenger.New(messenger.Config{Name: entity.OSD(1)})
	check(err)
	defer primary.Close()
	for _, entry := range []string{"write", "commit"} {
		check(primary.SendTo(ctx, peer, messenger.Message{Type: 1, Front: []byte(entry)}))
	}
	conn, err := primary.Conn(peer)
	check(err)
	check(conn.Flush(ctx))
	// Output:
	// osd.1 says write
	// osd.1 says commit
}

// A stream carries what is too large to be a message.
func ExampleConn_OpenStream() {
	ctx := context.Background()
	daemon, peer := listening(ctx, messenger.Dispatcher{Stream: func(c *messenger.Conn, s *xio.Stream) {
		defer s.Close()
		fmt.Fprintf(s, "%s for %v", s.Header(), c.Peer().Name)
	}})
	defer daemon.Close()

	client, err := messenger.New(messenger.Config{Name: entity.Client(1)})
	check(err)
	defer client.Close()
	conn, err := client.Conn(peer)
	check(err)
	stream, err := conn.OpenStream(ctx, []byte("snapshot 7"))
	check(err)
	defer stream.Close()
	text, err := io.ReadAll(stream)
	fmt.Printf("%s %v\n", text, err)
	// Output: snapshot 7 for client.1 <nil>
}
