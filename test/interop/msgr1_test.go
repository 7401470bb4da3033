package interop

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/test/cephlab"
)

func TestClusterWithOnlyMsgr1(t *testing.T) {
	t.Parallel()
	lab := cephlab.Start(t, cephlab.Options{Conf: "ms_bind_msgr2 = false\ncephx_require_signatures = true", OnlyMsgr1: true})
	mon := connect(t, lab, "client.admin", nil)
	addrs := publicAddrsOfOSD(t, lab)
	if mon.Monitor().Kind() != entity.KindV1 || addrs.Ceph()[0].Kind() != entity.KindV1 {
		t.Fatalf("the monitor is at %v, and the OSD at %v", mon.Monitor(), addrs)
	}

	t.Run("commands", func(t *testing.T) {
		if reply, err := mon.Command(testContext(t), monclient.Command{Prefix: "fsid"}); !strings.Contains(string(reply.Output), lab.FSID) {
			t.Errorf("got %+v, %v", reply, err)
		}
		for _, daemon := range []string{"osd.0", "mon.a"} {
			if reply, err := mon.Tell(testContext(t), daemon, monclient.Command{Prefix: "version"}); !strings.Contains(string(reply.Output), "version") {
				t.Errorf("%s: got %+v, %v", daemon, reply, err)
			}
		}
	})
	t.Run("maps", func(t *testing.T) {
		updates := 0
		for _, err := range mon.Subscribe(testContext(t), monclient.OSDMaps, 0) {
			check(t, err)
			if updates++; updates == 2 {
				break
			}
			must(mon.Command(testContext(t), monclient.Command{Prefix: "osd set", Args: map[string]any{"key": "noout"}}))
		}
	})
	t.Run("object", func(t *testing.T) {
		data := strings.Repeat("over msgr1. ", 300_000)
		got := execute(t, nil, build(t, "examples/cephobject"), "-c", lab.Conf, "-timeout=2m", lab.Pool, "object", writeFile(t, filepath.Join(lab.Dir, "object"), data))
		if got.status != 0 || lab.Run(t, "rados", "-p", lab.Pool, "get", "object", "-") != data {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("refusals", func(t *testing.T) {
		for text, edit := range map[string]func(*monclient.Config){
			"msgr1 has none":    func(c *monclient.Config) { c.Secure = true },
			"client.admin":      func(c *monclient.Config) { check(t, c.Auth.SetKey(cephx.NewKey(cephx.AES))) },
			"cephx is required": func(c *monclient.Config) { c.Auth = nil },
		} {
			cfg := must(monclient.LoadConfig(lab.Conf, cephx.Name{}))
			edit(&cfg)
			if _, err := monclient.Connect(testContext(t), cfg); !errors.Is(err, cephx.ErrDenied) || !strings.Contains(err.Error(), text) {
				t.Errorf("got %v, want %s", err, text)
			}
		}
	})
	t.Run("as a daemon", func(t *testing.T) {
		lab.Kill(t, "osd.0")
		daemon := newMessenger(t, messenger.Config{Name: entity.OSD(0), Auth: connect(t, lab, "osd.0", nil).Auth(), Dispatcher: messenger.Dispatcher{
			Message: func(in *messenger.Received) { _ = answerWhoAmI(in) }, // If it fails, so does the tool.
		}}, messenger.StatelessServer())
		check(t, daemon.Bind(t.Context(), addrs.Strings()...))
		if got := lab.Run(t, "ceph", "tell", "osd.0", "whoami"); got != "client.admin: allow *\n" {
			t.Errorf("got %q", got)
		}
	})
}

func TestLosslessMsgr1SessionWithARealMonitor(t *testing.T) {
	t.Parallel()
	lab := cephlab.Start(t, cephlab.Options{NoOSD: true, OnlyMsgr1: true, Conf: quickRedials})
	for _, lower := range []bool{true, false} {
		t.Run(fmt.Sprint("our address is lower: ", lower), func(t *testing.T) {
			p := newMonitorPeer(t, lab, lower)
			p.cutLinks(100)
			for range 5 {
				p.cross()
				p.board.ours.shut.Store(false)
				p.board.theirs.shut.Store(false)
				p.awaitReplies()
				check(t, p.conn.Ping(testContext(t)))
			}
			p.finish(100)
		})
	}
}
