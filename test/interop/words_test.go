package interop

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/test/cephlab"
)

// awkwardLines have | between their words. Those that start with ! must fail, and all
// others must change the cluster.
var awkwardLines = []string{
	"config-key|set|k|val=ue",
	"config-key|set|k2|key=v",
	"config-key|set|key=k3|val=v",
	"config-key|set|key=alone",
	"config-key|set|empty|",
	"config-key|set|with space| a  b ",
	"config-key|set|quotes|\"it's\" \\ \\n \\u0041",
	"config-key|set|lines|a\nb\tc",
	"config-key|set|markup|<a href=\"x\">&amp;</a>",
	"config-key|set|json|{\"b\":1,  \"a\":[1.0]}",
	"config-key|set|number|007",
	"config-key|set|negative|-1.50",
	"config-key|set|commas|a,b;c",
	"config-key|set|dash|--|-x",
	"config-key|set|confirmation|--force",
	"config-key|set|flag|--val=a=b",
	"config-key|set|--val|spaced|flag2",
	"config-key|rm|key=k3",
	"!config-key|set|typo|--vale=x",
	"!config-key|set|too|many|words",
	"config|set|osd|osd_max_backfills|3|--force",
	"config|set|client.a=b|rgw_dns_name|value=x",
	"config|set|mds|log_file|name=/a b,$name",
	"osd|crush|add-bucket|rack-1_a.b|rack|root=default",
	"!osd|crush|add-bucket|bad name|rack",
	"osd|create",
	"osd|create|01234567-89ab-cdef-0123-456789abcdef|osd.2",
	// These come before the OSDs have a place: Ceph 16 crashes if only some in a bucket are new.
	"osd|reweight|0|0.5",
	"osd|reweight|0|1",
	"osd|reweight|--weight=+25e-2|osd.2",
	"osd|crush|add|osd.0|1|root=default|rack=rack-1_a.b|host=name",
	"osd|crush|add|2|.5|root=default|host=h2",
	"osd|crush|reweight|osd.0|2",
	"osd|crush|reweight|osd.2|25e-2",
	"osd|crush|set-device-class|fast|0|osd.2",
	"!osd|reweight|0|1.5",
	"!osd|reweight|0|0,5",
	"osd|primary-affinity|osd.0|0",
	"osd|set-full-ratio|1",
	"osd|set-group|noout,noin|0|osd.2",
	"osd|erasure-code-profile|set|p|k=2|m=1|name=other|force=true",
	"osd|erasure-code-profile|set|p|k=3|m=1|--force|--yes-i-really-mean-it",
	"osd|erasure-code-profile|set|q|--profile=k=2,m=2",
	"osd|pool|create|pool=p|0x8",
	"osd|pool|create|8|4|4|replicated",
	"osd|pool|create|two words|--pg-num|2|--pgp_num=2",
	"osd|pool|create|coded|2|erasure|q",
	"!osd|pool|create|minus|-4|-4|-4",
	"osd|pool|rename|8|destpool=x",
	"osd|pool|set|pool=p|compression_required_ratio|1",
	"osd|pool|set-quota|two words|max_bytes|10K",
	"osd|pool|application|enable|pool=p|app-1.x",
	"osd|pool|application|set|pool=p|app-1.x|value|key=v",
	"!osd|pool|application|enable|pool=p|second",
	"osd|pool|application|enable|pool=p|second|--yes-i-really-mean-it",
	"!osd|pool|rm|coded|coded|--yes-i-really-mean-it",
	"osd|pool|rm|coded|coded|--yes-i-really-really-mean-it",
	"osd|blocklist|add|192.0.2.1:0/7|1000",
	"osd|blocklist|range|add|192.0.2.0/24",
	"auth|add|client.a=b|mon|allow r, allow command \"osd ls\"|osd|allow rw pool=x",
	"auth|caps|client.a=b|osd|allow r namespace=caps",
	"log|logtext=literal|a,b|-7",
}

// holdings returns what the lines can change, without times, keys and random ids.
func holdings(t *testing.T, c *monclient.Client) map[string]any {
	ask := func(prefix string) (reply any) {
		cmd := monclient.Command{Prefix: prefix, Repeatable: true}
		check(t, json.Unmarshal(must(c.Command(testContext(t), cmd)).Output, &reply))
		return reply
	}
	held := map[string]any{}
	for _, prefix := range []string{"config-key dump", "config dump", "osd dump", "osd crush dump", "auth ls"} {
		held[prefix] = ask(prefix)
	}
	maps.DeleteFunc(held["config-key dump"].(map[string]any), func(key string, _ any) bool { return strings.HasPrefix(key, "config-history/") })
	for _, list := range []string{"blocklist", "range_blocklist"} {
		until, _ := held["osd dump"].(map[string]any)[list].(map[string]any)
		held["osd dump"].(map[string]any)[list] = fmt.Sprint(slices.Sorted(maps.Keys(until)))
	}
	entities := held["auth ls"].(map[string]any)["auth_dump"].([]any)
	for _, e := range entities {
		delete(e.(map[string]any), "key")
	}
	var logged []any
	for _, e := range ask("log last").([]any) {
		if e := e.(map[string]any); e["name"] == "client.admin" {
			logged = append(logged, e["message"])
		}
	}
	held["log last"] = logged
	return prune(held).(map[string]any)
}

func prune(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for key, inner := range v {
			if slices.Contains([]string{"epoch", "fsid", "created", "modified", "create_time", "last_change", "last_in_change", "down_stamp"}, key) {
				delete(v, key)
			}
			prune(inner)
		}
	case []any:
		for _, inner := range v {
			prune(inner)
		}
	}
	return v
}

func TestSameLinesLeaveTheSameCluster(t *testing.T) {
	t.Parallel()
	xioctl := build(t, "cmd/xioctl")
	var labs [2]*cephlab.Lab
	var clients [2]*monclient.Client
	for i := range labs {
		labs[i] = cephlab.Start(t, cephlab.Options{NoOSD: true, Conf: "mon_allow_pool_delete = true\npaxos_min_wait = 0.001\nmon_osd_down_out_interval = 0"})
		clients[i] = connect(t, labs[i], "client.admin", nil)
	}
	before := holdings(t, clients[0])
	for _, line := range awkwardLines {
		line, mustFail := strings.CutPrefix(line, "!")
		words := strings.Split(line, "|")
		var theirs, ours result
		var both sync.WaitGroup
		both.Go(func() { theirs = execute(t, nil, "ceph", append([]string{"-c", labs[0].Conf}, words...)...) })
		ours = execute(t, nil, xioctl, append([]string{"ceph", "--timeout=2m", "-c", labs[1].Conf}, words...)...)
		if both.Wait(); (theirs.status != 0) != mustFail || (ours.status != 0) != mustFail {
			t.Fatalf("%q: ceph gives %+v, and xioctl %+v", words, theirs, ours)
		}
		want, got := holdings(t, clients[0]), holdings(t, clients[1])
		for part := range want {
			if !reflect.DeepEqual(got[part], want[part]) {
				t.Fatalf("%q: %s is\n%v after ceph, and\n%v after xioctl", words, part, want[part], got[part])
			}
		}
		if reflect.DeepEqual(want, before) != mustFail {
			t.Errorf("%q changes nothing that is compared, or does so though it fails", words)
		}
		before = want
	}
	t.Logf("%d lines", len(awkwardLines))

	t.Run("a value comes back as it was stored", func(t *testing.T) {
		for _, value := range []string{`{"b":1,  "a":[1.0]}`, "größe 𝄞"} { // The ceph tool takes only ASCII.
			run := func(words ...string) result {
				return execute(t, nil, xioctl, append([]string{"ceph", "--timeout=2m", "-c", labs[1].Conf, "config-key"}, words...)...)
			}
			if set, got := run("set", "k", value), run("get", "k"); got.out != value {
				t.Errorf("got %+v and %+v", set, got)
			}
		}
	})
	t.Run("a whole number of either Go type", func(t *testing.T) {
		for _, args := range []map[string]any{{"id": 0, "weight": 1.0}, {"id": 0.0, "weight": 1}} {
			if _, err := clients[1].Command(testContext(t), monclient.Command{Prefix: "osd reweight", Args: args}); err != nil {
				t.Errorf("%#v: %v", args, err)
			}
		}
	})
}
