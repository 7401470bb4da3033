package messenger_test

import (
	"errors"
	"testing"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

// startOnLoopback returns a messenger that answers each call with the name that it knows the caller by.
func startOnLoopback(t *testing.T, cfg messenger.Config, policy messenger.Policy, addrs ...string) *messenger.Messenger {
	t.Helper()
	cfg.Dispatcher.Message = func(in *messenger.Received) {
		_ = in.Reply(messenger.Message{Front: []byte(in.Conn().Peer().Name.String())}) // If it fails, so does the call.
	}
	m, err := messenger.New(cfg)
	if err == nil && len(addrs) > 0 {
		err = m.Bind(t.Context(), addrs...)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	m.SetDefaultPolicy(policy)
	return m
}

func TestMsgr2IsPreferredUnlessThePeerCouldNotDialBack(t *testing.T) {
	const v1, v2 = "v1:127.0.0.1:0", "v2:127.0.0.1:0"
	osd := func(n int64, addrs ...string) *messenger.Messenger {
		return startOnLoopback(t, messenger.Config{Name: entity.OSD(n), AllowUnauthenticated: true}, messenger.LosslessPeer(), addrs...)
	}
	for _, c := range []struct {
		own, peer []string
		want      string
	}{
		{nil, []string{v1, v2}, "v2"},
		{[]string{v1, v2}, []string{v1, v2}, "v2"},
		{[]string{v2}, []string{v1}, "v1"},
		{[]string{v1}, []string{v2, v1}, "v1"},
	} {
		conn, err := osd(0, c.own...).Connect(t.Context(), messenger.Peer{Name: entity.OSD(1), Addrs: osd(1, c.peer...).Addrs()})
		if err != nil {
			t.Fatal(err)
		}
		if got := conn.Snapshot().Transport; got != c.want {
			t.Errorf("from %v to %v: got %s", c.own, c.peer, got)
		}
	}
}

func TestLoginToAMonitorOverMsgr1(t *testing.T) {
	mon, admin := cephx.Name{Type: entity.TypeMon}, cephx.Name{Type: entity.TypeClient, ID: "admin"}
	keyring := cephx.Keyring{mon: {Key: cephx.NewKey(cephx.AES)}, admin: {Key: cephx.NewKey(cephx.AES), Caps: map[string]string{"mon": "allow *"}}}
	monKeys, monErr := cephx.NewAuthority(cephx.AuthorityConfig{Keyring: keyring}).Store(mon)
	good, goodErr := cephx.NewStore(admin, keyring[admin].Key)
	bad, badErr := cephx.NewStore(admin, cephx.NewKey(cephx.AES))
	if err := errors.Join(monErr, goodErr, badErr); err != nil {
		t.Fatal(err)
	}
	monitor := startOnLoopback(t, messenger.Config{Name: entity.Mon(0), Auth: monKeys}, messenger.StatefulServer(), "v1:127.0.0.1:0")
	for keys, want := range map[*cephx.Store]error{good: nil, bad: cephx.ErrDenied, nil: cephx.ErrDenied} {
		client := startOnLoopback(t, messenger.Config{Name: entity.Client(entity.Unnumbered), Auth: keys}, messenger.LosslessClient())
		conn, err := client.Connect(t.Context(), messenger.Peer{Name: entity.Mon(0), Addrs: monitor.Addrs()})
		if !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
		if err != nil {
			continue
		}
		reply, err := conn.Call(t.Context(), messenger.Message{Type: 1})
		if err != nil {
			t.Fatal(err)
		}
		if keys.GlobalID() == 0 || string(reply.Front) != client.Name().String() {
			t.Errorf("%v is known as %s", client.Name(), reply.Front)
		}
		reply.Release()
	}
}
