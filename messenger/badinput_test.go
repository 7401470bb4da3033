package messenger_test

import (
	"errors"
	"testing"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

func TestBadConfigurationIsNamed(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		_, err := messenger.New(messenger.Config{})
		l.wantText(err, "Config.Name")
		_, err = messenger.New(messenger.Config{Name: entity.OSD(0), Workers: -1})
		l.wantText(err, "Config.Workers")

		n := l.start(entity.OSD(0), nodeSpec{})
		l.wantError(n.Bind(l.ctx, "tcp:/osd.0"), xio.ErrBadAddress)
		l.wantError(n.Bind(l.ctx, "any:127.0.0.1:6789"), xio.ErrBadAddress)
		l.wantText(n.Bind(l.ctx), "no address")
		l.wantText(n.Bind(l.ctx, n.Addrs().String()), "in use")
		_, err = n.Conn(messenger.Peer{Name: entity.OSD(1)})
		l.wantError(err, messenger.ErrNotSent, xio.ErrBadAddress)
		_, err = n.Conn(messenger.Peer{Addrs: n.Addrs()})
		l.wantText(err, "entity type")

		wary, err := messenger.New(messenger.Config{Name: entity.OSD(1), Endpoint: n.Endpoint()})
		l.must(err)
		l.wantText(wary.Bind(l.ctx, "tcp://osd.0:0"), "AllowUnauthenticated")
		l.must(wary.Close())
	})
}

func TestUnfitPeersAreToldWhyAndCostOthersNothing(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		server := l.start(entity.OSD(0), nodeSpec{Config: messenger.Config{Features: 0b0011}, policy: &messenger.Policy{Required: 0b0010}})
		server.SetPolicy(entity.TypeMDS, messenger.Policy{Secure: true})
		good := l.start(entity.Client(0), nodeSpec{Config: messenger.Config{Features: 0b0110}}).connect(server)
		dial := func(name entity.Name, spec nodeSpec, as entity.Name) error {
			_, err := l.start(name, spec).Connect(l.ctx, messenger.Peer{Name: as, Addrs: server.Addrs()})
			l.wantError(err, messenger.ErrNotSent)
			return err
		}
		err := dial(entity.Client(1), nodeSpec{Config: messenger.Config{Features: 0b0001}}, server.Name())
		l.wantError(err, xio.ErrMissingFeatures)
		l.wantText(err, "client.1 lacks 0x2")
		l.wantText(dial(entity.Client(2), withPolicy(messenger.Policy{Required: 0b1000}), server.Name()), "client.2 requires 0x8")
		l.wantText(dial(entity.Client(3), nodeSpec{}, entity.Mon(0)), "this is osd.0, not a peer of type mon")
		l.wantText(dial(entity.MDS(0), nodeSpec{}, server.Name()), "encrypted")
		l.wantText(dial(entity.Client(4), withPolicy(messenger.Policy{Secure: true}), server.Name()), "encrypted")
		_, err = l.start(entity.Client(5), nodeSpec{}).Endpoint().Dial(l.ctx, server.Addrs().String())
		l.wantText(err, "not a messenger")

		l.must(<-l.receipt(good, numbered(1, 0)))
		if good.Features() != 0b0010 {
			t.Errorf("the agreed features are %v, want 0x2", good.Features())
		}
		server.wantEvents("accept")
	})
}

func TestBadMessagesAreNotSentAndLoseNoOthers(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		const limit = 1 << 20
		spec := nodeSpec{endpoint: xio.Config{MaxMessageSize: limit}}
		server, client := l.start(entity.OSD(0), spec), l.start(entity.Client(1), nodeSpec{})
		server.kill()
		c, broken := client.conn(server), errors.New("no such encoding")
		unencodable := messenger.Message{Encode: func(entity.Features, *messenger.Message) error { return broken }}
		outcomes := []<-chan error{l.receipt(c, numbered(0, limit)), l.receipt(c, unencodable)}
		l.must(c.Send(l.ctx, numbered(0, limit))) // the peer's limit is not known yet
		client.send(server, 1, 1)
		server = server.restart()
		l.wantError(<-outcomes[0], messenger.ErrNotSent, xio.ErrTooLarge)
		l.wantError(<-outcomes[1], messenger.ErrNotSent, broken)
		l.wantError(c.Flush(l.ctx), messenger.ErrNotSent, xio.ErrTooLarge)

		l.wantError(c.Send(l.ctx, numbered(0, limit)), messenger.ErrNotSent, xio.ErrTooLarge)
		l.wantError(c.Send(l.ctx, unencodable), messenger.ErrNotSent, broken)
		l.wantError(c.Send(l.ctx, messenger.Message{Data: make([]mempool.Segment, messenger.MaxDataSegments+1)}), messenger.ErrNotSent, xio.ErrTooLarge)
		most := numbered(2, 0)
		most.Middle, most.Data = []byte{1}, make([]mempool.Segment, messenger.MaxDataSegments)
		l.must(errors.Join(c.Send(l.ctx, most), c.Flush(l.ctx)))
		server.wantReceived(1, 2)
	})
}

func TestTidCannotBeUsedByTwoCallsAtOnce(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		var k keeper
		defer k.release()
		c := l.start(entity.Client(1), nodeSpec{}).conn(l.start(entity.OSD(0), k.spec(messenger.LosslessPeer())))
		op := messenger.Op{OnReply: func(*messenger.Received, error) {}}
		l.must(c.Start(l.ctx, messenger.Message{Tid: 5}, op))
		l.wantText(c.Start(l.ctx, messenger.Message{Tid: 5}, op), "has tid 5")
	})
}

func TestSecurePolicyTakesTheEncryptedAddress(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		ca := testca.New(t)
		spec := func(name string, secure bool) nodeSpec {
			return nodeSpec{endpoint: xio.Config{TLS: ca.Config(name)}, policy: &messenger.Policy{Secure: secure}}
		}
		listening := spec("osd.0", false)
		listening.bind = []string{"tcp://osd.0:1", "tls://osd.0:2"}
		server := l.start(entity.OSD(0), listening)
		server.SetPolicy(entity.TypeClient, messenger.Policy{Secure: true})
		if got := l.start(entity.Client(1), spec("client.1", true)).connect(server).Snapshot().Transport; got != "tls" {
			t.Errorf("a secure session runs on %s", got)
		}
		_, err := l.start(entity.Client(2), spec("client.2", false)).Connect(l.ctx, server.peer)
		l.wantText(err, "encrypted")
		if got := l.start(entity.MDS(0), spec("mds.0", false)).connect(server).Snapshot().Transport; got != "tcp" {
			t.Errorf("a session that may be plain runs on %s, not on the preferred address", got)
		}
	})
}

// This peer is written from the format in docs/messenger.md, on plain xio.
func TestMalformedHeaderEndsOnlyThatSession(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(1), nodeSpec{})
		good := client.connect(server)
		hello := denc.Encode(func(e *denc.Encoder) {
			e.Raw([]byte("msgr"))
			e.Struct(1, 1, func() {
				entity.Client(2).Encode(e)
				e.Zeros(4*8 + 2 + 4) // features to addresses
				e.U8(uint8(entity.TypeOSD))
				e.U32(0)
			})
		})
		header := func(start ...byte) []byte { return append(start, make([]byte, 24-len(start))...) }
		for _, bad := range [][]byte{{1, 1}, header(2, 1), header(1, 9), header(1, 1, 3), header(1, 2), header(1, 4)} {
			s, err := client.Endpoint().DialWith(l.ctx, xio.DialConfig{Data: hello}, server.Addrs().String())
			l.must(err)
			l.must(s.Send(l.ctx, xio.Message{Header: header(1, 1, 1), Data: xio.Plain(numbered(7, 0).Front)}))
			l.must(s.Flush(l.ctx))
			_, err = s.Call(l.ctx, xio.Message{Header: bad})
			l.wantError(err, xio.ErrReset)
			l.wantText(err, "protocol violation: messenger")
		}
		l.must(<-l.receipt(good, numbered(1, 0)))
		server.wantReceived(7, 7, 7, 7, 7, 7, 1)
	})
}
