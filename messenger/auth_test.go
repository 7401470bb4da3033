package messenger_test

import (
	"cmp"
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

func TestTermsOfTheStoreHoldOnEveryWire(t *testing.T) {
	osd, alice := cephx.Name{Type: entity.TypeOSD, ID: "0"}, cephx.Name{Type: entity.TypeClient, ID: "alice"}
	keyring := cephx.Keyring{osd: {Key: cephx.NewKey(cephx.AES)}, alice: {Key: cephx.NewKey(cephx.AES)}}
	type terms = cephx.Terms
	// store applies the terms to one type of peer, and the defaults to all others.
	store := func(name cephx.Name, keyed bool, peer entity.Type, chosen terms) *cephx.Store {
		s, err := cephx.NewAuthority(cephx.AuthorityConfig{Keyring: keyring}).Store(name)
		if err != nil {
			t.Fatal(err)
		}
		if !keyed {
			s = cephx.NewKeylessStore(name)
		}
		s.SetTerms(func(own, other entity.Type) terms {
			if own != name.Type || other != peer {
				return terms{}
			}
			return chosen
		})
		return s
	}
	const plain, encrypted, anonymous, refused = "client.alice: ", "client.alice: , encrypted", "nobody", "refused"
	for name, c := range map[string]struct {
		client, server terms
		noKey          bool
		claim          entity.Name
		want, wantXio  string
	}{
		"client prefers secrecy":     {client: terms{Encryption: cephx.IfPossible}, want: encrypted, wantXio: plain},
		"client demands it":          {client: terms{Encryption: cephx.Always}, want: encrypted, wantXio: refused},
		"server prefers it":          {server: terms{Encryption: cephx.IfPossible}, want: plain},
		"server demands it":          {server: terms{Encryption: cephx.Always}, want: encrypted, wantXio: refused},
		"fallback to crc":            {client: terms{Encryption: cephx.IfPossible}, server: terms{Encryption: cephx.Never}, want: plain},
		"no fallback to crc":         {client: terms{Encryption: cephx.Always}, server: terms{Encryption: cephx.Never}, want: refused},
		"no fallback to secure":      {client: terms{Encryption: cephx.Never}, server: terms{Encryption: cephx.Always}, want: refused},
		"keyless, allowed":           {noKey: true, client: terms{Authentication: cephx.IfPossible}, server: terms{Authentication: cephx.IfPossible}, want: anonymous},
		"keyless, server needs one":  {noKey: true, client: terms{Authentication: cephx.IfPossible}, want: refused},
		"keyless, own list says no":  {noKey: true, server: terms{Authentication: cephx.IfPossible}, want: refused},
		"keyless, secrecy demanded":  {noKey: true, client: terms{Authentication: cephx.Never, Encryption: cephx.Always}, server: terms{Authentication: cephx.Never}, want: refused},
		"keyless, of a guarded type": {noKey: true, claim: entity.OSD(1), server: terms{Authentication: cephx.Never}, want: refused},
		"fallback to none":           {client: terms{Authentication: cephx.IfPossible}, server: terms{Authentication: cephx.Never}, want: anonymous, wantXio: plain},
		"no fallback to none":        {server: terms{Authentication: cephx.Never}, want: refused, wantXio: plain},
		"fallback to cephx":          {client: terms{Authentication: cephx.IfRequired}, want: plain},
	} {
		for addr, want := range map[string]string{"v2:127.0.0.1:0": c.want, "tcp://127.0.0.1:0": cmp.Or(c.wantXio, c.want)} {
			t.Run(name+" on "+addr[:2], func(t *testing.T) {
				client := messenger.Config{Name: c.claim, Auth: store(alice, !c.noKey, entity.TypeOSD, c.client)}
				if c.claim.Type != 0 {
					client.Auth = nil
				}
				got, err := askIdentity(t, client, messenger.Config{Auth: store(osd, true, entity.TypeClient, c.server)}, false, addr)
				if err != nil && (strings.Contains(err.Error(), "permission denied") || strings.Contains(err.Error(), "encrypted link")) {
					got = refused
				}
				if got != want {
					t.Errorf("got %q, %v, want %q", got, err, want)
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
