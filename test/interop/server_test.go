package interop

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
)

const (
	typePing                          = 2
	typeMonMap, typeGetMap            = 4, 5
	typeSubscribe                     = 15
	typeMonCommand, typeMonCommandAck = 50, 51
	typeCommand, typeCommandReply     = 97, 98
)

// answerWhoAmI serves one command to the ceph tool: whoami, which says who the daemon takes the caller for.
func answerWhoAmI(in *messenger.Received) error {
	output := `{"cmd000":{"sig":["whoami"],"help":"","module":"mon","perm":"r","flags":0}}`
	if !strings.Contains(string(in.Front), "get_command_descriptions") {
		id := in.Conn().Identity()
		output = fmt.Sprintf("%v: %s\n", id.Name, id.Caps)
	}
	// An error number and a text, both empty; from a monitor, between a paxos header and a list.
	reply := messenger.Message{Type: typeCommandReply, Version: 1, Front: make([]byte, 8), Data: []mempool.Segment{{Bytes: []byte(output)}}}
	if in.Type == typeMonCommand {
		reply.Type, reply.Front = typeMonCommandAck, make([]byte, 18+8+4)
	}
	return in.Reply(reply)
}

func publicAddrsOfOSD(t *testing.T, lab *cephlab.Lab) entity.AddrVec {
	return addrsOfOSD(t, lab, "public_addrs")
}

func addrsOfOSD(t *testing.T, lab *cephlab.Lab, network string) (addrs entity.AddrVec) {
	var info map[string]json.RawMessage
	var found struct {
		AddrVec []struct {
			Type, Addr string
			Nonce      uint32
		}
	}
	check(t, json.Unmarshal([]byte(lab.Run(t, "ceph", "osd", "info", "0", "--format=json")), &info))
	check(t, json.Unmarshal(info[network], &found))
	for _, a := range found.AddrVec {
		addrs = append(addrs, entity.MustParseAddr(fmt.Sprintf("%s:%s/%d", a.Type, a.Addr, a.Nonce)))
	}
	return addrs
}

func TestCephTellReachesAGoDaemon(t *testing.T) {
	t.Parallel()
	const ticketLifetime = 6 * time.Second
	lab := cephlab.Start(t, cephlab.Options{Conf: fmt.Sprintf("auth_service_ticket_ttl = %v\nmon_tick_interval = 1", ticketLifetime.Seconds())})
	addr := publicAddrsOfOSD(t, lab)[0]
	lab.Kill(t, "osd.0")

	keys := connect(t, lab, "osd.0", nil).Auth()
	daemon := newMessenger(t, messenger.Config{Name: entity.OSD(0), Auth: keys, Dispatcher: messenger.Dispatcher{Message: func(in *messenger.Received) {
		if in.Type == typeCommand {
			_ = answerWhoAmI(in) // If it fails, so does the tool.
		}
	}}}, messenger.StatelessServer())
	check(t, daemon.Bind(t.Context(), addr.String(), "tcp://127.0.0.1:0"))

	admin := connect(t, lab, "client.admin", nil).Auth()
	// whoami asks over a new connection, which shows the ticket that admin holds now.
	whoami := func(auth *cephx.Store, addrs entity.AddrVec) (string, error) {
		m := newMessenger(t, messenger.Config{Name: entity.Client(entity.Unnumbered), Auth: auth}, messenger.LossyClient())
		defer m.Close()
		conn, err := m.Connect(testContext(t), messenger.Peer{Name: entity.OSD(0), Addrs: addrs})
		if err != nil {
			return "", err
		}
		reply, err := conn.Call(testContext(t), messenger.Message{Type: typeCommand})
		if err != nil {
			return "", err
		}
		defer reply.Release()
		return string(reply.DataBytes()), nil
	}
	wires := []entity.AddrVec{daemon.Addrs().Only(entity.KindV2), daemon.Addrs().Only(entity.KindXio)}
	wantRefusal := func(server *cephx.Server, request []byte, cause string) {
		t.Helper()
		if _, _, err := server.Step(request); !errors.Is(err, cephx.ErrDenied) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want a refusal for %q", err, cause)
		}
	}

	// A replay: the answer to one challenge, given to another.
	recorded := must(admin.Dial(entity.TypeOSD))
	first := recorded.Request()
	challenge, _, err := keys.Accept(false).Step(first)
	check(t, err)
	second := keys.Accept(false)
	_, _, err = second.Step(first)
	check(t, err)
	wantRefusal(second, must(recorded.Answer(challenge)), "replay")

	// A forgery: a ticket from an authority that knows the client's key, but not the service's secrets.
	for _, addrs := range wires {
		if _, err := whoami(forgeTickets(t, lab), addrs); !errors.Is(err, cephx.ErrDenied) {
			t.Errorf("forged ticket at %v: %v", addrs, err)
		}
	}

	// Go on until the daemon has dropped even the newest secret that it began with.
	const want = "client.admin: allow *\n"
	startID, tells, sawExpiry := secretID(first), 0, false
	for deadline := time.Now().Add(patience); secretID(must(admin.Dial(entity.TypeOSD)).Request()) < startID+3; tells++ {
		if got := lab.Run(t, "ceph", "tell", "osd.0", "whoami", []string{"--ms_client_mode=crc", "--ms_client_mode=secure"}[tells%2]); got != want {
			t.Fatalf("ceph tell: got %q", got)
		}
		for _, addrs := range wires {
			if got, err := whoami(admin, addrs); got != want {
				t.Fatalf("a Go client at %v: got %q, %v", addrs, got, err)
			}
		}
		_, _, err := keys.Accept(false).Step(first)
		sawExpiry = sawExpiry || errors.Is(err, cephx.ErrDenied) && strings.Contains(err.Error(), "expired")
		if time.Now().After(deadline) {
			t.Fatal("the monitor does not rotate its secrets")
		}
		time.Sleep(ticketLifetime / 12)
	}
	// Whether its date or its secret goes first depends on when the ticket was issued.
	wantRefusal(keys.Accept(false), first, "ticket of")
	t.Logf("%d runs of ceph tell across three rotations; the old ticket was refused by its date: %t", tells, sawExpiry)
}

// secretID reads which rotating secret sealed the ticket in an authorizer.
func secretID(authorizer []byte) uint64 {
	d := denc.NewDecoder(authorizer)
	d.Skip(1 + 8 + 4 + 1)
	return d.U64()
}

func forgeTickets(t *testing.T, lab *cephlab.Lab) *cephx.Store {
	keyring := must(cephconf.LoadKeyring(filepath.Join(lab.Dir, "keyring")))
	name := must(cephx.ParseName("client.admin"))
	store := must(cephx.NewStore(name, keyring[name].Key))
	addrs := serveAsMonitor(t, keyring, nil)
	m := newMessenger(t, messenger.Config{Name: entity.Client(entity.Unnumbered), Auth: store}, messenger.LossyClient())
	must(m.Connect(testContext(t), messenger.Peer{Name: entity.Mon(0), Addrs: addrs}))
	return store
}

func serveAsMonitor(t *testing.T, keyring cephx.Keyring, handle func(*messenger.Received)) entity.AddrVec {
	keys := must(cephx.NewAuthority(cephx.AuthorityConfig{Keyring: keyring}).Store(cephx.Name{Type: entity.TypeMon}))
	m := newMessenger(t, messenger.Config{Name: entity.Mon(0), Auth: keys, Dispatcher: messenger.Dispatcher{Message: handle}}, messenger.StatelessServer())
	check(t, m.Bind(t.Context(), "v2:127.0.0.1:0", "v1:127.0.0.1:0"))
	return m.Addrs()
}

func TestCephToolLogsInToAGoMonitor(t *testing.T) {
	t.Parallel()
	cephlab.Require(t, "ceph", "ceph-authtool")
	dir := t.TempDir()
	lab := &cephlab.Lab{Conf: writeFile(t, filepath.Join(dir, "ceph.conf"), "[global]\nkeyring = "+dir+"/keyring\n")}
	lab.Run(t, "ceph-authtool", dir+"/keyring", "--create-keyring", "--gen-key", "-n", "mon.")
	lab.Run(t, "ceph-authtool", dir+"/keyring", "--gen-key", "-n", "client.admin", "--cap", "mon", "allow r")

	bound := make(chan entity.AddrVec, 1)
	addrs := serveAsMonitor(t, must(cephconf.LoadKeyring(dir+"/keyring")), func(in *messenger.Received) {
		switch in.Type {
		case typeGetMap, typeSubscribe:
			addrs := <-bound
			bound <- addrs
			_ = in.Reply(messenger.Message{Type: typeMonMap, Version: 1, Front: cephlab.MonMapMessage(denc.UUID{1}, 1, addrs)})
		case typeMonCommand:
			_ = answerWhoAmI(in)
		}
	})
	bound <- addrs
	for _, mode := range []string{"crc", "secure"} {
		if got := lab.Run(t, "ceph", "-m", addrs.String(), "--ms_mon_client_mode="+mode, "whoami"); got != "client.admin: allow r\n" {
			t.Errorf("%s mode: got %q", mode, got)
		}
	}
	if got := lab.Run(t, "ceph", "-m", addrs[1].String(), "whoami"); got != "client.admin: allow r\n" {
		t.Errorf("msgr1: got %q", got)
	}
	lab.Run(t, "ceph-authtool", dir+"/keyring", "--gen-key", "-n", "client.admin")
	for _, addr := range addrs {
		if _, err := lab.Try("ceph", "-m", addr.String(), "whoami"); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("with another key, at %v: %v", addr, err)
		}
	}
}
