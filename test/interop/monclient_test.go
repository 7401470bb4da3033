package interop

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/test/cephlab"
)

func osdEpoch(t *testing.T, c *monclient.Client) uint32 {
	t.Helper()
	reply, err := c.Command(testContext(t), monclient.Command{Prefix: "osd stat", Repeatable: true})
	check(t, err)
	var stat struct{ Epoch uint32 }
	check(t, json.Unmarshal(reply.Output, &stat))
	return stat.Epoch
}

func TestSubscriberSeesEveryEpochAcrossAFailover(t *testing.T) {
	t.Parallel()
	lab, ctx := cephlab.Start(t, cephlab.Options{Monitors: 3, NoOSD: true}), testContext(t)
	subscriber, admin := connect(t, lab, "client.admin", nil), connect(t, lab, "client.admin", nil)
	globalID := subscriber.Auth().GlobalID()

	var stop atomic.Bool
	var changing sync.WaitGroup
	defer changing.Wait()
	defer stop.Store(true)
	changing.Go(func() {
		for i := 0; !stop.Load(); i++ {
			toggle := monclient.Command{Prefix: []string{"osd set", "osd unset"}[i%2], Args: map[string]any{"key": "noout"}, Repeatable: true}
			if _, err := admin.Command(ctx, toggle); err != nil {
				t.Error(err)
				return
			}
		}
	})

	var victim entity.Addr
	var next, last uint32 = 1, 0
	for update, err := range subscriber.Subscribe(ctx, monclient.OSDMaps, next) {
		check(t, err)
		if update.Epoch != next || len(update.Data) == 0 {
			t.Fatalf("got epoch %d with %d bytes, want epoch %d", update.Epoch, len(update.Data), next)
		}
		if next++; update.Epoch == 10 {
			victim = subscriber.Monitor()
			monitors := subscriber.MonMap().Monitors
			lab.Kill(t, "mon."+monitors[slices.IndexFunc(monitors, func(m monclient.Monitor) bool { return m.Addrs.Contains(victim) })].Name)
			// Let the map move on while the subscriber is not asking.
			killed := osdEpoch(t, admin)
			eventually(t, "more epochs", func() bool { return osdEpoch(t, admin) >= killed+5 })
			last = killed + 15
		}
		if update.Epoch == last {
			break
		}
	}
	if now := subscriber.Monitor(); now == victim || subscriber.Auth().GlobalID() != globalID {
		t.Errorf("the client is at %v with global id %d, and had %d", now, subscriber.Auth().GlobalID(), globalID)
	}
	t.Logf("epochs 1 to %d came in order, across the death of %v", last, victim)
}

func TestMaps(t *testing.T) {
	t.Parallel()
	lab := cephlab.Start(t, cephlab.Options{NoOSD: true, Conf: "[mon]\nms_mon_service_mode = crc"})

	t.Run("monitors that allow only crc mode", func(t *testing.T) {
		cfg := must(monclient.LoadConfig(lab.Conf, cephx.Name{}))
		cfg.Secure = true // Every other test here falls back.
		if _, err := monclient.Connect(testContext(t), cfg); !errors.Is(err, cephx.ErrDenied) || !strings.Contains(err.Error(), "in the modes [crc]") {
			t.Errorf("got %v", err)
		}
	})

	t.Run("every encoding of the monitor map", func(t *testing.T) {
		const required = entity.Features(0x0c01020042040000)
		for version, c := range map[int]struct {
			features entity.Features
			name     string
			kind     entity.Kind
		}{
			1: {required, "0", entity.KindV1},
			2: {required | 1<<5, "a", entity.KindV1},
			5: {required | 1<<5 | 1<<15, "a", entity.KindV1},
			9: {entity.FeaturesCeph, "a", entity.KindV2},
		} {
			client := connect(t, lab, "client.admin", func(cfg *monclient.Config) { cfg.Features = c.features })
			m := client.MonMap()
			if len(m.Monitors) != 1 || m.Monitors[0].Name != c.name || m.Monitors[0].Addrs[0].Kind() != c.kind || m.FSID.String() != lab.FSID {
				t.Errorf("version %d: got %+v", version, m)
			}
			for update, err := range client.Subscribe(testContext(t), monclient.MonMaps, 0) {
				if check(t, err); min(int(update.Data[0]), 9) != version {
					t.Errorf("the monitor sent version %d, not %d", update.Data[0], version)
				}
				break
			}
		}
	})

	t.Run("subscribing again", func(t *testing.T) {
		client := connect(t, lab, "client.admin", nil)
		lab.Run(t, "ceph", "osd", "set", "noout")
		newest := osdEpoch(t, client)
		for _, from := range []uint32{newest, newest, 1, 0, newest} {
			for update, err := range client.Subscribe(testContext(t), monclient.OSDMaps, from) {
				if check(t, err); update.Epoch != from && (from != 0 || update.Epoch != newest || update.Incremental) {
					t.Errorf("from %d: got epoch %d", from, update.Epoch)
				}
				break
			}
		}
		for kind, dump := range map[monclient.MapKind]string{monclient.FSMaps: "fs dump", monclient.MgrMaps: "mgr dump"} {
			var want struct{ Epoch uint32 }
			check(t, json.Unmarshal(must(client.Command(testContext(t), monclient.Command{Prefix: dump})).Output, &want))
			for update, err := range client.Subscribe(testContext(t), kind, 0) {
				if check(t, err); update.Epoch < want.Epoch || update.Epoch > want.Epoch+1 {
					t.Errorf("%s: got epoch %d, want %d", kind, update.Epoch, want.Epoch)
				}
				break
			}
		}
	})
}

func TestClusterWithoutCephx(t *testing.T) {
	t.Parallel()
	var conf string
	for _, party := range []string{"cluster", "service", "client"} {
		conf += fmt.Sprintf("auth_%s_required = none\n", party)
	}
	lab := cephlab.Start(t, cephlab.Options{Conf: conf})
	client := connect(t, lab, "client.admin", nil)
	if client.Auth() != nil || osdEpoch(t, client) == 0 {
		t.Error("the client has a key, or no map")
	}
	const fallback = "CEPH_ARGS=--auth-client-required=cephx,none"
	for args, refusal := range map[string]string{
		fallback:                                 "",
		fallback + " -k " + lab.Dir + "/absent":  "",
		fallback + " --id stranger":              "",
		"CEPH_ARGS=--auth-client-required=cephx": "auth_client_required = cephx, from CEPH_ARGS",
		fallback + " --ms-client-mode=secure":    "ms_client_mode = secure, from CEPH_ARGS",
		"CEPH_ARGS=--ms-client-mode=secure":      "ms_client_mode = secure, from CEPH_ARGS",
	} {
		got := execute(t, []string{args}, build(t, "examples/cephobject"), "-c", lab.Conf, lab.Pool, "object", writeFile(t, lab.Dir+"/data", args))
		if (got.status == 0) != (refusal == "") || !strings.Contains(got.errOut, refusal) {
			t.Errorf("%s: %+v", args, got)
		}
	}
}

func TestLoginIsRenewed(t *testing.T) {
	t.Parallel()
	client := connect(t, cephlab.Start(t, cephlab.Options{NoOSD: true, Conf: "auth_mon_ticket_ttl = 10"}), "client.admin", nil)
	first, globalID := client.Auth().Due().Login, client.Auth().GlobalID()
	eventually(t, "a new login", func() bool {
		// Commands that cannot be repeated must come through the change of session.
		_, err := client.Command(testContext(t), monclient.Command{Prefix: "fsid"})
		check(t, err)
		time.Sleep(5 * time.Millisecond)
		return client.Auth().Due().Login.After(first)
	})
	if got := client.Auth().GlobalID(); got != globalID {
		t.Errorf("the global id changed from %d to %d", globalID, got)
	}
}
