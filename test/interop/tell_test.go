package interop

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/test/cephlab"
)

func TestCommandsOfEveryDaemon(t *testing.T) {
	t.Parallel()
	lab, binary := cephlab.Start(t, cephlab.Options{Manager: true}), build(t, "cmd/xioctl")
	common := []string{"ceph", "--timeout=2m", "-c", lab.Conf}
	xioctl := func(t *testing.T, words ...string) string {
		got := execute(t, nil, binary, append(common, words...)...)
		if got.status != 0 {
			t.Fatalf("%v: %+v", words, got)
		}
		return got.out
	}

	// The cluster's figures move, so both tools are asked until they meet in a calm moment.
	for line, fields := range map[string][]string{
		"osd df":                nil,
		"pg stat":               nil,
		"tell osd.0 version":    nil,
		"tell mgr mgr_status":   nil,
		"tell mon.a mon_status": {"name", "rank", "state", "quorum", "monmap", "features"}, // The rest counts seconds and sessions.
		"pg 1.0 query":          {"state", "up", "acting"},
	} {
		t.Run(line, func(t *testing.T) {
			decode := func(text string) (reply map[string]any) {
				check(t, json.Unmarshal([]byte(text), &reply))
				if fields == nil {
					return reply
				}
				picked := map[string]any{}
				for _, field := range fields {
					if picked[field] = reply[field]; reply[field] == nil {
						t.Fatalf("%s has no %s", text, field)
					}
				}
				return picked
			}
			eventually(t, "equal replies", func() bool {
				return reflect.DeepEqual(decode(lab.Run(t, "ceph", strings.Fields(line+" -f json")...)), decode(xioctl(t, strings.Fields(line)...)))
			})
		})
	}
	t.Run("plain text", func(t *testing.T) {
		eventually(t, "equal replies", func() bool { return lab.Run(t, "ceph", "osd", "df") == xioctl(t, "osd", "df", "--format", "plain") })
	})
	t.Run("auth get -o", func(t *testing.T) {
		theirs, ours := lab.Dir+"/theirs", writeFile(t, lab.Dir+"/ours", strings.Repeat("old contents\n", 100))
		if got := execute(t, nil, binary, append(common, "auth", "get", "client.absent", "-o", ours)...); got.status != 1 || len(must(os.ReadFile(ours))) != 1300 {
			t.Errorf("a failure gave %+v, or touched the file", got)
		}
		lab.Run(t, "ceph", "auth", "get", "client.admin", "-o", theirs)
		xioctl(t, "auth", "get", "client.admin", "-o", ours)
		if got, want := string(must(os.ReadFile(ours))), string(must(os.ReadFile(theirs))); got != want || !strings.Contains(got, "key = ") {
			t.Errorf("got %q, want %q", got, want)
		}
	})
	t.Run("options for the daemon", func(t *testing.T) {
		xioctl(t, "tell", "osd.*", "injectargs", "--osd-max-trimming-pgs", "7")
		if got := xioctl(t, "tell", "osd.0", "config", "get", "osd_max_trimming_pgs"); !strings.Contains(got, `"7"`) {
			t.Errorf("got %s", got)
		}
	})
	t.Run("watch", func(t *testing.T) {
		cmd := exec.CommandContext(testContext(t), binary, append(common, "-w")...)
		lines := bufio.NewScanner(must(cmd.StdoutPipe()))
		check(t, cmd.Start())
		for lines.Scan() && lines.Text() != "}" { // The status ends.
			continue
		}
		// Nothing shows when the subscription has begun, so the line is logged until it is seen.
		ctx, seen := context.WithCancel(t.Context())
		defer seen()
		client := connect(t, lab, "client.admin", nil)
		go func() {
			for err := error(nil); err == nil; {
				_, err = client.Command(ctx, monclient.Command{Prefix: "log", Args: map[string]any{"logtext": []string{"a <line>", "of mine"}}})
			}
		}()
		var entry struct{ Name, Channel, Level, Message string }
		for entry.Message != "a <line> of mine" && lines.Scan() {
			check(t, json.Unmarshal(lines.Bytes(), &entry))
		}
		check(t, cmd.Process.Signal(os.Interrupt))
		if err := cmd.Wait(); err != nil || entry.Name != "client.admin" || entry.Channel != "cluster" || entry.Level != "INF" {
			t.Errorf("got %+v, %v", entry, err)
		}
	})
	t.Run("errors", func(t *testing.T) {
		client := connect(t, lab, "client.admin", nil)
		tell := func(daemon, prefix string, want error) {
			if _, err := client.Tell(testContext(t), daemon, monclient.Command{Prefix: prefix}); !errors.Is(err, want) {
				t.Errorf("%s %s: got %v, want %v", daemon, prefix, err, want)
			}
		}
		tell("mon.0", "version", nil)
		tell("1.0", "query", nil)
		tell("osd.0", "no such thing", syscall.EINVAL)
		tell("osd.9", "version", syscall.ENOENT)
		tell("9.0", "query", syscall.ENOENT)
		tell("mgr.y", "version", syscall.ENXIO)
		lab.Kill(t, "osd.0")
		must(client.Command(testContext(t), monclient.Command{Prefix: "osd down", Args: map[string]any{"ids": []string{"0"}}}))
		tell("osd.0", "version", syscall.ENXIO)
		tell("1.0", "query", syscall.ENXIO)
	})
}
