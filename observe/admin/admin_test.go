package admin

import (
	"bytes"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/xio"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }

func TestSocketIsTheOwnersAloneAndReplacesOnlyADeadOne(t *testing.T) {
	t.Chdir(t.TempDir())
	defer unix.Umask(unix.Umask(0))
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: "admin"})
	if err != nil {
		t.Fatal(err)
	}
	dead.SetUnlinkOnClose(false)
	dead.Close()
	server, err := Listen("admin", Config{})
	if err != nil {
		t.Fatal(err)
	}
	if file, err := os.Stat("admin"); err != nil || file.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", file, err)
	}
	if err := os.WriteFile("data", []byte("precious"), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"admin": "in use by another process", "data": "other than a socket", "@admin": "open to every user", "": "want the path",
		"absent/admin": "no such file", strings.Repeat("a", 200): "at most",
	} {
		if _, err := Listen(path, Config{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", path, err)
		}
	}
	mute, err := net.Dial("unix", "admin")
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	if response, err := inspect.Ask(t.Context(), "admin", inspect.Request{Command: inspect.CommandStatus}); err != nil || response.PID != os.Getpid() {
		t.Errorf("beside a mute client: %+v, %v", response, err)
	}
	if err := server.Close(); err != nil || server.Close() != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir("."); len(left) != 1 || left[0].Name() != "data" {
		t.Errorf("left behind: %v", left)
	}
}

var badRequests = map[string]string{
	`status`:                                       "want a JSON request",
	`{"version":2,"command":"status"}`:             "speaks version 1",
	`{"version":1,"command":"stop"}`:               `unknown command "stop"`,
	`{"version":1,"command":"log","level":"loud"}`: "unknown log level",
	`{"version":1,"command":"log"}`:                "unknown log level",

	`{"version":1,"peer":"` + strings.Repeat("a", maxRequest) + `"}`: "at most 4096 bytes",
}

func TestBadRequestsAreNamed(t *testing.T) {
	for request, want := range badRequests {
		if got := new(Server).respond(strings.NewReader(request)).Error; !strings.Contains(got, want) {
			t.Errorf("%.50s: %q", request, got)
		}
	}
}

func FuzzRespond(f *testing.F) {
	for request := range badRequests {
		f.Add([]byte(request))
	}
	f.Add([]byte(`{"version":1,"command":"events","peer":"[::1]:7"}`))
	endpoint, err := xio.New(xio.Config{Logger: xio.NewLogger(io.Discard, zap.InfoLevel)})
	if err != nil {
		f.Fatal(err)
	}
	defer endpoint.Close()
	f.Fuzz(func(t *testing.T, request []byte) {
		r := (&Server{cfg: Config{Endpoints: []*xio.Endpoint{endpoint}}}).respond(bytes.NewReader(request))
		if r.Version != inspect.Version || r.Error != "" && r.Endpoints != nil {
			t.Errorf("%+v", r)
		}
	})
}

func TestLibraryCompilesInNoTool(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "../../xio/...", "../../messenger", "../../messenger/monclient").CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("go.uber.org/zap\n")) {
		t.Fatalf("%v: %s", err, out)
	}
	for _, unwanted := range []string{"prometheus", "protobuf", "kong", "gonum", "goxio/observe/", "internal/inspect"} {
		if bytes.Contains(out, []byte(unwanted)) {
			t.Errorf("xio or messenger depends on %s", unwanted)
		}
	}
}
