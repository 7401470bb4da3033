package monclient

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
)

// encrypted describes the newest session that the monitor has had.
func (p *playedMonitor) encrypted() bool {
	conn := <-p.sessions
	for len(p.sessions) > 0 {
		conn = <-p.sessions
	}
	return conn.State().(bool)
}

func towardsOSDs(c *Client) cephx.Terms { return c.Auth().Terms(entity.TypeClient, entity.TypeOSD) }

func TestOptionsOfTheMonitorsLieUnderOurOwn(t *testing.T) {
	for _, c := range []struct {
		lines, central string
		want           cephx.Demand
	}{
		{"", "secure", cephx.Always},
		{"ms_client_mode = secure", "crc", cephx.Always},
		{"ms_client_mode = crc", "secure", cephx.Never},
		{"", "secur", cephx.Always},
	} {
		mon := playMonitor(t, script{options: map[string]string{"ms_client_mode": c.central}})
		if got := towardsOSDs(connect(t, configure(fmt.Sprintf("mon_host = %v\n%s", mon.Addrs(), c.lines)))); got.Encryption != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestHandMadeConfigFollowsTheMonitorsButKeepsCephx(t *testing.T) {
	byHand := func(mon *playedMonitor) *Client {
		return connect(t, Config{Monitors: []entity.AddrVec{mon.Addrs()}, Auth: must(cephx.NewStore(adminName, adminKey))})
	}
	mon := playMonitor(t, script{options: map[string]string{"ms_mon_client_mode": "secure", "ms_client_mode": "secure", "auth_supported": "none"}})
	if got := towardsOSDs(byHand(mon)); got.Encryption != cephx.Always || got.Authentication != cephx.Always || !mon.encrypted() {
		t.Errorf("got %+v, or a plain session", got)
	}

	mon = playMonitor(t, script{})
	c := byHand(mon)
	first := <-mon.sessions
	if first.State().(bool) || towardsOSDs(c).Encryption != cephx.IfRequired {
		t.Fatal("nothing has asked for encryption yet")
	}
	if err := first.Send(soon(t), optionsMessage(map[string]string{"ms_mon_client_mode": "secure"})); err != nil {
		t.Fatal(err)
	}
	eventually(t, func() bool { return len(mon.sessions) > 0 })
	if !(<-mon.sessions).State().(bool) {
		t.Error("the session after the change is plain")
	}
}

func TestListsAreFollowedAsFarAsTheyGo(t *testing.T) {
	crcOnly, noCephx := cephx.Terms{Encryption: cephx.Never}, cephx.Terms{Authentication: cephx.Never}
	const noKey = "key =\nkeyring = testdata/absent\n"
	for _, c := range []struct {
		monitor     cephx.Terms
		lines, want string
	}{
		{cephx.Terms{}, "", "cephx, encrypted true"},
		{crcOnly, "", "cephx, encrypted false"},
		{crcOnly, "ms_mon_client_mode = secure", "ms_mon_client_mode = secure, from ceph.conf:6"},
		{noCephx, "", "none, encrypted false"},
		{noCephx, noKey, "none, encrypted false"},
		{noCephx, "auth_client_required = cephx", "auth_client_required = cephx, from ceph.conf:6"},
		{noCephx, "ms_mon_client_mode = secure", "ms_mon_client_mode = secure, from ceph.conf:6"},
		{cephx.Terms{}, "auth_client_required = none, cephx", "cephx, encrypted true"},
		{cephx.Terms{}, "auth_client_required = none", "auth_client_required = none, from ceph.conf:6"},
		{cephx.Terms{}, noKey, "no keyring for client.admin: file does not exist: testdata/absent"},
	} {
		t.Setenv("CEPH_KEYRING", "")
		mon := playMonitor(t, script{terms: c.monitor})
		client, err := Connect(soon(t), configure(fmt.Sprintf("mon_host = %v\n%s", mon.Addrs(), c.lines)))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s, encrypted %t", map[bool]string{true: "cephx", false: "none"}[client.store.GlobalID() != 0], mon.encrypted())
			client.Close()
		}
		if !strings.Contains(got, c.want) || err != nil && !errors.Is(err, cephx.ErrDenied) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestNoFallbackAfterALoginWithCephx(t *testing.T) {
	c := connect(t, configure(fmt.Sprint("mon_host = ", playMonitor(t, script{}).Addrs())))
	impostor := must(messenger.New(messenger.Config{Name: entity.OSD(0), AllowUnauthenticated: true}))
	defer impostor.Close()
	if err := impostor.Bind(t.Context(), "v2:127.0.0.1:0", "tcp://127.0.0.1:0"); err != nil {
		t.Fatal(err)
	}
	m := must(messenger.New(messenger.Config{Name: entity.Client(entity.Unnumbered), Auth: c.Auth()}))
	defer m.Close()
	m.SetDefaultPolicy(messenger.LossyClient())
	for _, addr := range impostor.Addrs() {
		if _, err := m.Connect(soon(t), messenger.Peer{Name: entity.OSD(0), Addrs: entity.AddrVec{addr}}); !errors.Is(err, cephx.ErrDenied) {
			t.Errorf("%v: got %v", addr, err)
		}
	}
}

func TestClientsFallbackAdmitsNobody(t *testing.T) {
	c := connect(t, configure(fmt.Sprint("mon_host = ", playMonitor(t, script{}).Addrs())))
	stranger := must(messenger.New(messenger.Config{Name: entity.OSD(1)}))
	defer stranger.Close()
	stranger.SetDefaultPolicy(messenger.LossyClient())
	for _, name := range []entity.Name{entity.Client(1), entity.MDS(0)} {
		m := must(messenger.New(messenger.Config{Name: name, Auth: c.Auth()}))
		defer m.Close()
		if err := m.Bind(t.Context(), "v2:127.0.0.1:0", "tcp://127.0.0.1:0"); err != nil {
			t.Fatal(err)
		}
		for _, addr := range m.Addrs() {
			if _, err := stranger.Connect(soon(t), messenger.Peer{Name: name, Addrs: entity.AddrVec{addr}}); !strings.Contains(fmt.Sprint(err), "permission denied") {
				t.Errorf("%v at %v: got %v", name, addr, err)
			}
		}
	}
}

func TestKeylessClientStillCarriesADemandForSecrecy(t *testing.T) {
	mon := playMonitor(t, script{terms: cephx.Terms{Authentication: cephx.Never}})
	lines := fmt.Sprintf("mon_host = %v\nauth_client_required = none\n", mon.Addrs())
	if connect(t, configure(lines)).Auth() != nil {
		t.Error("there is a store with nothing to follow")
	}
	if c := connect(t, configure(lines+"ms_client_mode = secure")); c.Auth() == nil || towardsOSDs(c).Encryption != cephx.Always {
		t.Error("the demand is lost")
	}
	daemon := must(cephconf.Parse([]byte("[osd]\n"+lines+"ms_service_mode = secure"), "ceph.conf", cephx.Name{Type: entity.TypeOSD, ID: "0"}))
	if connect(t, must(NewConfig(daemon))).Auth() == nil {
		t.Error("a daemon's demand is lost")
	}
}

func TestMonMapFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "monmap")
	for want, c := range map[string]struct {
		fsid  denc.UUID
		addrs string
	}{
		"[v2:192.0.2.1:3300]":    {fsid, "v2:192.0.2.1:3300,v1:192.0.2.1:6789"},
		"[v1:192.0.2.1:6789]":    {fsid, "v1:192.0.2.1:6789"},
		"is that of the cluster": {denc.UUID{2}, "v2:192.0.2.1:3300"},
	} {
		if err := os.WriteFile(path, denc.NewDecoder(cephlab.MonMapMessage(c.fsid, 1, vec(c.addrs))).Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
		text := fmt.Sprintf("[global]\nauth_supported = none\nfsid = %v\nmon_host = 192.0.2.9\nmonmap = %s", fsid, path)
		cfg, err := NewConfig(must(cephconf.Parse([]byte(text), "ceph.conf", adminName)))
		if got := fmt.Sprint(cfg.Monitors, err); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
