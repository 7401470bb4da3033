package interop

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/test/cephlab"
)

// patience is far more than anything here takes, even on a busy machine.
const patience = 3 * time.Minute

func TestMain(m *testing.M) {
	// The caller's own Ceph settings must not lead a test to another cluster.
	for _, variable := range []string{"CEPH_ARGS", "CEPH_CONF", "CEPH_KEYRING"} {
		os.Unsetenv(variable)
	}
	var err error
	if binaries.dir, err = os.MkdirTemp("", "binaries"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaries.dir)
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !reached(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// connect logs in as name. Edit, unless nil, changes the configuration first.
func connect(t *testing.T, lab *cephlab.Lab, name string, edit func(*monclient.Config)) *monclient.Client {
	t.Helper()
	cfg, err := monclient.LoadConfig(lab.Conf, must(cephx.ParseName(name)))
	check(t, err)
	if edit != nil {
		edit(&cfg)
	}
	c, err := monclient.Connect(testContext(t), cfg)
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func newMessenger(t *testing.T, cfg messenger.Config, policy messenger.Policy) *messenger.Messenger {
	t.Helper()
	m, err := messenger.New(cfg)
	check(t, err)
	t.Cleanup(func() { m.Close() })
	m.SetDefaultPolicy(policy)
	return m
}

var binaries struct {
	sync.Mutex
	dir string
}

// build compiles a command of this repository without cgo, once.
func build(t *testing.T, pkg string) string {
	t.Helper()
	binaries.Lock()
	defer binaries.Unlock()
	binary := filepath.Join(binaries.dir, filepath.Base(pkg))
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary, cephlab.Source(pkg))
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return binary
}

type result struct {
	status      int
	out, errOut string
}

func execute(t *testing.T, env []string, binary string, args ...string) result {
	t.Helper()
	var out, errOut strings.Builder
	cmd := exec.CommandContext(testContext(t), binary, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{cmd.ProcessState.ExitCode(), out.String(), errOut.String()}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
