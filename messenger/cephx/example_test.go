package cephx_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

// A daemon with no monitor checks its clients against a keyring.
func ExampleAuthority() {
	ctx := context.Background()
	osdName, backupName := must(cephx.ParseName("osd.0")), must(cephx.ParseName("client.backup"))
	keyring := cephx.Keyring{
		osdName:    {Key: cephx.NewKey(cephx.AES256K)},
		backupName: {Key: cephx.NewKey(cephx.AES256K), Caps: map[string]string{"osd": "allow r"}},
	}

	osd := must(messenger.New(messenger.Config{
		Name: entity.OSD(0),
		Auth: must(cephx.NewAuthority(cephx.AuthorityConfig{Keyring: keyring}).Store(osdName)),
		Dispatcher: messenger.Dispatcher{Message: func(in *messenger.Received) {
			who := in.Conn().Identity()
			_ = in.Reply(messenger.Message{Front: fmt.Appendf(nil, "%v: %s", who.Name, who.Caps)})
		}},
	}))
	defer osd.Close()
	if err := osd.Bind(ctx, "tcp://127.0.0.1:0"); err != nil {
		log.Fatal(err)
	}

	client := must(messenger.New(messenger.Config{
		Name: entity.Client(entity.Unnumbered),
		Auth: must(cephx.NewStore(backupName, keyring[backupName].Key)),
	}))
	defer client.Close()
	conn := must(client.Connect(ctx, messenger.Peer{Name: osd.Name(), Addrs: osd.Addrs()}))
	reply := must(conn.Call(ctx, messenger.Message{Type: 1}))
	defer reply.Release()
	fmt.Printf("%s\n", reply.Front)
	// Output: client.backup: allow r
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
