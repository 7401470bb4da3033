package interop

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/test/cephlab"
)

// patience is far more than anything here takes, even on a busy machine.
const patience = 3 * time.Minute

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

// build compiles a command of this repository without cgo.
func build(t *testing.T, pkg string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), filepath.Base(pkg))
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
	cmd.Env, cmd.Stdout, cmd.Stderr = append(append(os.Environ(), "CEPH_KEYRING="), env...), &out, &errOut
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
