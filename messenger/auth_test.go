package messenger_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

func TestCephxOnEveryWire(t *testing.T) {
	osd, alice := cephx.Name{Type: entity.TypeOSD, ID: "0"}, cephx.Name{Type: entity.TypeClient, ID: "alice"}
	keyring := cephx.Keyring{
		osd:   {Key: cephx.NewKey(cephx.AES256K)},
		alice: {Key: cephx.NewKey(cephx.AES), Caps: map[string]string{"osd": "allow r"}},
	}
	daemon, err1 := cephx.NewAuthority(cephx.AuthorityConfig{Keyring: keyring}).Store(osd)
	good, err2 := cephx.NewStore(alice, keyring[alice].Key)
	bad, err3 := cephx.NewStore(alice, cephx.NewKey(cephx.AES))
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	const verified, anonymous, denied = "client.alice: allow r", "nobody", "permission denied"
	type config = messenger.Config
	for name, c := range map[string]struct {
		client, server config
		secure         bool
		want, wantXio  string
	}{
		"right key":                {client: config{Auth: good}, server: config{Auth: daemon}, want: verified},
		"right key, not required":  {client: config{Auth: good}, server: config{Auth: daemon, AllowUnauthenticated: true}, want: verified},
		"wrong key":                {client: config{Auth: bad}, server: config{Auth: daemon}, want: denied},
		"wrong key, not required":  {client: config{Auth: bad, AllowUnauthenticated: true}, server: config{Auth: daemon, AllowUnauthenticated: true}, want: denied},
		"no key":                   {server: config{Auth: daemon}, want: denied},
		"no key, not required":     {server: config{Auth: daemon, AllowUnauthenticated: true}, want: anonymous},
		"server without keys":      {client: config{Auth: good}, server: config{AllowUnauthenticated: true}, want: denied},
		"server need not have any": {client: config{Auth: good, AllowUnauthenticated: true}, server: config{AllowUnauthenticated: true}, want: anonymous},
		"client poses as an OSD":   {client: config{Auth: good, Name: entity.OSD(1)}, server: config{Auth: daemon}, want: denied},
		"server demands secrecy":   {client: config{Auth: good}, server: config{Auth: daemon}, secure: true, want: verified + ", encrypted", wantXio: "encrypted link"},
	} {
		for _, addr := range []string{"v2:127.0.0.1:0", "tcp://127.0.0.1:0"} {
			t.Run(name+" on "+addr[:2], func(t *testing.T) {
				want := c.want
				if c.wantXio != "" && strings.HasPrefix(addr, "tcp") {
					want = c.wantXio
				}
				got, err := askIdentity(t, c.client, c.server, c.secure, addr)
				if err != nil {
					got = err.Error()
				}
				if !strings.Contains(got, want) || c.client.Auth == bad && !errors.Is(err, cephx.ErrDenied) {
					t.Errorf("got %q, want %q", got, want)
				}
			})
		}
	}
}

// askIdentity returns who the server takes the client for.
func askIdentity(t *testing.T, client, server messenger.Config, secure bool, addr string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	server.Name = entity.OSD(0)
	server.Dispatcher.Message = func(in *messenger.Received) {
		text := "nobody"
		if id := in.Conn().Identity(); id != nil {
			text = fmt.Sprintf("%v: %s", id.Name, id.Caps)
		}
		if in.Footer().Flags&messenger.FooterNoCRC != 0 {
			text += ", encrypted"
		}
		_ = in.Reply(messenger.Message{Front: []byte(text)})
	}
	if client.Name.Type == 0 {
		client.Name = entity.Client(entity.Unnumbered)
	}
	var pair [2]*messenger.Messenger
	for i, cfg := range []messenger.Config{client, server} {
		m, err := messenger.New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		pair[i] = m
	}
	pair[1].SetDefaultPolicy(messenger.Policy{Lossy: true, Secure: secure})
	if err := pair[1].Bind(ctx, addr); err != nil {
		t.Fatal(err)
	}
	conn, err := pair[0].Connect(ctx, messenger.Peer{Name: entity.OSD(0), Addrs: pair[1].Addrs()})
	if err != nil {
		return "", err
	}
	reply, err := conn.Call(ctx, messenger.Message{})
	if err != nil {
		return "", err
	}
	defer reply.Release()
	return string(reply.Front), nil
}
