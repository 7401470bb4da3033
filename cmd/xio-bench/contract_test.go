package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/goxio/goxio/xio"
)

func hostTransports() []string {
	if runtime.GOOS == "linux" {
		return []string{"tcp", "tls", "shm", "v2", "v1"}
	}
	return []string{"tcp", "tls", "v2", "v1"}
}

func TestEveryLayerOperationAndStyle(t *testing.T) {
	for _, transport := range hostTransports() {
		for _, api := range []string{apiXio, apiMessenger} {
			if isCeph(transport) && api == apiXio {
				continue
			}
			for _, flags := range []string{
				"--op call --style async --size 300 --reply-size 70K", "--op call --style blocking --size 70K --poll 0",
				"--op send --style async --size 70K --zero-copy", "--op send --style blocking --size 0 --no-crc",
			} {
				t.Run(transport+" "+api+" "+flags, func(t *testing.T) {
					expectClean(t, fmt.Sprintf("run %s --api %s %s --verify --depth 5 --connections 2 --count 103", transport, api, flags), transport, 103)
				})
			}
		}
	}
}

func TestBidirectional(t *testing.T) {
	for _, transport := range hostTransports() {
		for _, flags := range []string{
			"--size 70K --zero-copy", "--op send --style blocking", "--api messenger --style blocking --size 70K", "--api messenger --op send",
		} {
			t.Run(transport+" "+flags, func(t *testing.T) {
				line := fmt.Sprintf("run %s %s --bidirectional --verify --depth 5 --connections 2 --warmup 5ms --count 500", transport, flags)
				if r := expectClean(t, line, transport, 500); r.reverse().Ops == 0 || r.Reverse.OpsPerSec <= 0 {
					t.Errorf("the server sent %+v", r.Reverse)
				}
			})
		}
	}
	invoke(t.Context(), "run tcp --op read --bidirectional").expect(t, exitUsage, "only calls and sends")
	invoke(t.Context(), "run tcp --rate 10 --bidirectional").expect(t, exitUsage, "paces only the client")
}

func TestTheServersLanesCountAsConnections(t *testing.T) {
	uri := startProcess(t, "serve tcp://127.0.0.1:0 --max-connections 4").listening(t)
	invoke(t.Context(), "run --bidirectional --style blocking --depth 5 "+uri).expect(t, exitFailed, "limit of 4 connections")
	expectClean(t, "run --bidirectional --style blocking --depth 4 --count 20 --repeat 2 "+uri, "tcp", 20)
}

func TestADepthBeyondTheSendQueue(t *testing.T) {
	expectClean(t, "run tcp --api messenger --size 1M --depth 300 --count 320 --verify", "tcp", 320)
}

func TestRemoteMemory(t *testing.T) {
	for _, transport := range hostTransports() {
		if isCeph(transport) {
			continue
		}
		for _, flags := range []string{
			"--op read --size 70K --verify", "--op read --style blocking --size 1 --verify --zero-copy", "--op read",
			"--op write --size 300 --verify --zero-copy", "--op write --style blocking --size 70K --verify", "--op write",
			"--op stream --size 70K --verify", "--op stream --size 1000",
		} {
			t.Run(transport+" "+flags, func(t *testing.T) {
				expectClean(t, "run "+transport+" --depth 5 --count 103 "+flags, transport, 103)
			})
		}
	}
}

func TestTLSTrustsOnlyTheGivenAuthority(t *testing.T) {
	var flags [2]string
	for i := range flags {
		c, err := selfSigned(filepath.Join(t.TempDir(), "pem"))
		if err != nil {
			t.Fatal(err)
		}
		flags[i] = fmt.Sprintf(" --cert %s --key %s --ca %s", c.Cert, c.Key, c.CA)
	}
	uri := startProcess(t, "serve tls://127.0.0.1:0"+flags[0]).listening(t)
	invoke(t.Context(), "run "+uri+flags[1]).expect(t, exitFailed, "certificate")
	expectClean(t, "run --count 5 --api messenger "+uri+flags[0], "tls", 5)
}

func TestJSONHasTheContractsKeys(t *testing.T) {
	o := invoke(t.Context(), "run tcp --size 4KiB --count 50 --json --log-level debug").expect(t, 0, "")
	var object map[string]any
	if err := json.Unmarshal([]byte(o.stdout), &object); err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]any{"version": 1., "transport": "tcp", "ops": 50., "errors": 0., "lost": 0., "duplicated": 0., "corrupt": 0., "reconnects": 0.} {
		if object[key] != want {
			t.Errorf("%s is %v, want %v", key, object[key], want)
		}
	}
	if _, ok := object["allocs_per_op"].(float64); !ok || object["cpu_ns_per_op"].(float64) <= 0 {
		t.Errorf("the costs are missing from %s", o.stdout)
	}
	if rate := object["ops_per_sec"].(float64); rate <= 0 || object["bytes_per_sec"] != rate*4096 {
		t.Errorf("%v bytes a second at %v operations of 4096", object["bytes_per_sec"], rate)
	}
	previous := 1.
	for _, key := range []string{"p50", "p99", "p999", "max"} {
		v := object["latency_ns"].(map[string]any)[key].(float64)
		if v < previous {
			t.Errorf("%s is %v, below %v", key, v, previous)
		}
		previous = v
	}
	if o.stderr == "" {
		t.Error("--log-level debug logged nothing")
	}
}

func TestOnlyOverlappingSmallOperationsAreSampled(t *testing.T) {
	for flags, want := range map[string]int64{"--depth 1": 200, "--depth 8": 4, "--depth 2 --size 64K": 200} {
		if r := expectClean(t, "run tcp --count 200 "+flags, "tcp", 200); r.Samples != want {
			t.Errorf("%s timed %d operations, want %d", flags, r.Samples, want)
		}
	}
}

func TestSurvey(t *testing.T) {
	if rdmaHost() != "127.0.0.1" {
		t.Skip("the survey would listen on this host's RDMA address")
	}
	o := invoke(t.Context(), "--duration 20ms").expect(t, 0, "skipped: cannot serve rdma")
	for _, transport := range hostTransports() {
		for _, style := range []string{"async", "everyday"} {
			if rows := regexp.MustCompile(`(?m)^`+transport+` .* `+style+` `).FindAllString(o.stdout, -1); len(rows) != 3 {
				t.Errorf("want three %s rows for %s in\n%s", style, transport, o.stdout)
			}
		}
	}
}

func TestOneServerTakesEveryPlan(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("shm needs Linux")
	}
	socket := "shm://" + filepath.Join(t.TempDir(), "s")
	server := startProcess(t, "serve tcp://127.0.0.1:0 "+socket+" v2:127.0.0.1:0")
	tcp, shm, v2 := server.listening(t), server.listening(t), server.listening(t)
	if !regexp.MustCompile(`^tcp://127\.0\.0\.1:[1-9]\d* v2:127\.0\.0\.1:[1-9]\d*$`).MatchString(tcp+" "+v2) || shm != socket {
		t.Fatalf("the server listens on %s, %s and %s", tcp, shm, v2)
	}
	for _, step := range [][2]string{
		{tcp, "shm"},
		{tcp + " --no-upgrade --poll 0 --no-crc", "tcp"},
		{tcp + " --no-upgrade --api messenger", "tcp"},
		{tcp + " " + tcp + " --no-upgrade --api messenger --stripe", "tcp"},
		{shm + " --api messenger --style blocking", "shm"},
		{v2, "v2"},
		{"shm://" + filepath.Join(t.TempDir(), "absent") + " " + tcp + " --no-upgrade", "tcp"},
	} {
		expectClean(t, "run --verify --count 20 "+step[0], step[1], 20)
	}
	server.interrupt(t).expect(t, 0, "")
}

func TestWrongCalls(t *testing.T) {
	for line, said := range map[string]string{
		"run":                               "target",
		"serve":                             "uri",
		"run tcp --frobnicate":              "--frobnicate",
		"run udp":                           "malformed address",
		"run tcp://127.0.0.1":               "HOST:PORT",
		"run tcp://127.0.0.1:70000":         "70000",
		"run v2:nonsense":                   "nonsense",
		"serve smtp://127.0.0.1:0":          "unknown scheme",
		"run tls://127.0.0.1:1":             "needs --cert",
		"serve tls://127.0.0.1:0":           "needs --cert",
		"run v2 --op read":                  "needs the xio API",
		"run tcp --op write --size 0":       "at least one byte",
		"run tcp --op stream --style async": "the blocking style",
		"run tls --cert a":                  "must be used together",
		"run tls://127.0.0.1:1 --cert absent --key absent --ca absent": "no such file",
		"run v2 --api xio":                     "only the messenger",
		"run tcp shm":                          "one transport",
		"run tcp --size 4Q":                    `"4Q"`,
		"run tcp --size 2G":                    "over the limit of 1 GiB",
		"run tcp --size 1M..4K":                "backwards",
		"run tcp --depth 0":                    "depth of 0",
		"run tcp --connections 0":              "at least 1",
		"run tcp --count 0":                    "positive",
		"run tcp --count 1 --duration 1s":      "can't be used together",
		"run tcp --json --csv":                 "can't be used together",
		"run tcp --poll=-1s":                   "negative",
		"run tcp --rate 100 --style async":     "--rate needs",
		"run tcp --rate NaN":                   "--rate must",
		"run tcp --count 1,000":                "whole number",
		"run tcp --timeout=-1s":                "negative",
		"run tcp --work 1h":                    "--work must",
		"run tcp --work 1ms --style async":     "must not wait",
		"run tcp --compute":                    "needs --work",
		"run tcp --plain --zero-copy":          "exclude each other",
		"run tcp --plain --op read":            "only calls and sends",
		"run tcp --log-level loud":             "loud",
		"serve tcp://127.0.0.1:0 --max-size 0": "positive",
	} {
		t.Run(line, func(t *testing.T) {
			if o := invoke(t.Context(), line).expect(t, exitUsage, said); o.stdout != "" {
				t.Errorf("stdout has %q", o.stdout)
			}
		})
	}
}

func TestPortInUse(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	invoke(t.Context(), "serve tcp://"+taken.Addr().String()).expect(t, exitFailed, "address already in use")
}

func TestNoServer(t *testing.T) {
	invoke(t.Context(), "run shm://"+filepath.Join(t.TempDir(), "absent")).expect(t, exitFailed, "absent")
}

func TestNoRDMA(t *testing.T) {
	if devices, _ := os.ReadDir("/sys/class/infiniband"); len(devices) > 0 {
		t.Skip("this host has RDMA devices")
	}
	invoke(t.Context(), "run rdma").expect(t, exitFailed, xio.ErrRDMAUnavailable.Error())
}

func TestInterruptPrintsWhatWasMeasured(t *testing.T) {
	proxy := startProxy(t, startServer(t, defaultLimits).uri, nil)
	client := startProcess(t, "run "+proxy.uri+" --no-upgrade --duration 10m --warmup 0 --size 4K --depth 4 --verify --json")
	eventually(t, "calls flow", func() bool { return proxy.forwarded.Load() > 100<<10 })
	if r := client.interrupt(t).expect(t, 0, "").result(t); !r.Interrupted || r.Ops < 20 || r.ServerCPUPerOp == 0 || r.Errors+r.Lost != 0 {
		t.Errorf("got %+v", r)
	}
}

func TestInterruptSparesTheOwnServer(t *testing.T) {
	client := startProcess(t, "run tcp --csv --size 1..1K --duration 100ms --warmup 0")
	if _, err := client.stdout.ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	if o := client.interrupt(t).expect(t, 0, ""); o.stderr != "" {
		t.Errorf("stderr has %q", o.stderr)
	}
}

func TestAdminSocketFollowsTheMode(t *testing.T) {
	path := filepath.Join(t.TempDir(), "admin")
	server := startProcess(t, "serve tcp://127.0.0.1:0 --metrics --admin "+path)
	expectClean(t, "run --count 5 --api messenger --metrics "+server.listening(t), "tcp", 5)
	eventually(t, "the socket answers", func() bool {
		conn, err := net.Dial("unix", path)
		return err == nil && conn.Close() == nil
	})
	server.interrupt(t).expect(t, 0, "")
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Errorf("the socket is left: %v", err)
	}
	invoke(t.Context(), "serve tcp://127.0.0.1:0 --admin "+filepath.Join(path, "below")).expect(t, exitFailed, path)
}

func TestCPUProfiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cpu")
	expectClean(t, "run tcp --count 10 --cpu-profile "+path, "tcp", 10)
	for _, name := range []string{path, path + ".server"} {
		if profile, err := os.ReadFile(name); err != nil || !strings.HasPrefix(string(profile), "\x1f\x8b") {
			t.Errorf("%s is no profile: %v", name, err)
		}
	}
}

func TestSweepAsCSV(t *testing.T) {
	o := invoke(t.Context(), "run tcp --size 0,1K..2K --depth 1,3 --count 9 --repeat 2 --csv").expect(t, 0, "")
	records, err := csv.NewReader(strings.NewReader(o.stdout)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, r := range records {
		got = append(got, r[5]+"/"+r[7]+"/"+r[9])
	}
	if want := "size/depth/ops 0/1/9 0/3/9 1024/1/9 1024/3/9 2048/1/9 2048/3/9"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestOpenLoopKeepsItsPace(t *testing.T) {
	if r := expectClean(t, "run tcp --rate 200 --depth 3 --count 21", "tcp", 21); r.Seconds < 0.1 || r.Samples != 21 {
		t.Errorf("21 operations at 200 a second took %v s and gave %d samples", r.Seconds, r.Samples)
	}
}
