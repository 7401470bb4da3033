// Package cephlab gives tests a real Ceph cluster on loopback, through scripts/ceph-lab.
package cephlab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger/entity"
)

// Require skips the test unless programs are installed. With GOXIO_REQUIRE=1 it fails instead.
func Require(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err == nil {
			continue
		}
		reason := program + " is not installed (on Debian: ceph-mon, ceph-mgr, ceph-osd, ceph-common, iproute2)"
		if os.Getenv("GOXIO_REQUIRE") == "1" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
}

// Source returns the path of a file in this repository.
func Source(path string) string {
	dir, _ := os.Getwd()
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return filepath.Join(dir, path)
}

// Options describe a cluster. The zero value gives one monitor and one OSD.
type Options struct {
	Monitors  int
	OSDs      int
	NoOSD     bool
	Manager   bool
	IPv6      bool
	Host      string // An IPv4 address of the guest's, in place of loopback.
	OnlyMsgr1 bool   // The monitors have no msgr2 address.
	Conf      string // Extra lines for [global].
}

// A Lab is a running cluster.
type Lab struct {
	Dir, Conf, FSID, Pool string
	MonitorV1             entity.Addr
}

// Start starts a cluster, and stops it when the test ends.
func Start(t testing.TB, o Options) *Lab {
	t.Helper()
	Require(t, "ceph", "ceph-mon", "ceph-osd", "rados", "ss")
	// Not t.TempDir, whose long names leave no room for a Unix socket's.
	dir, err := os.MkdirTemp("", "ceph") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	l := &Lab{Dir: dir, Conf: filepath.Join(dir, "ceph.conf")}
	t.Cleanup(func() {
		if _, err := l.script(nil, "down"); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("Ceph's logs are in %s/log", dir)
		} else {
			os.RemoveAll(dir)
		}
	})
	env := []string{fmt.Sprint("CEPH_LAB_MONS=", max(o.Monitors, 1)), "CEPH_LAB_CONF=" + o.Conf, fmt.Sprint("CEPH_LAB_OWNER=", os.Getpid())}
	env = append(env, fmt.Sprint("CEPH_LAB_OSDS=", max(o.OSDs, 1)), "CEPH_LAB_HOST="+o.Host)
	if o.Manager {
		Require(t, "ceph-mgr")
		env = append(env, "CEPH_LAB_MGR=yes")
	}
	if o.NoOSD {
		env = append(env, "CEPH_LAB_OSD=no")
	}
	if o.OnlyMsgr1 {
		env = append(env, "CEPH_LAB_MSGR2=no")
	}
	if o.IPv6 {
		env = append(env, "CEPH_LAB_IPV6=yes")
	}
	out, err := l.script(env, "up")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(out) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), "="); name {
		case "CEPH_LAB_FSID":
			l.FSID = value
		case "CEPH_LAB_POOL":
			l.Pool = value
		case "CEPH_LAB_MON_V1":
			l.MonitorV1 = entity.MustParseAddr("v1:" + strings.ReplaceAll(value, `\`, "")) // It is quoted for a shell.
		}
	}
	return l
}

// Kill ends one daemon, such as "mon.b", without warning.
func (l *Lab) Kill(t testing.TB, daemon string) {
	t.Helper()
	if _, err := l.script(nil, "kill", daemon); err != nil {
		t.Fatal(err)
	}
}

// Run runs a program that takes -c CONF, and returns its standard output.
func (l *Lab) Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := l.Try(program, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// Try is Run for a program that may fail. The error holds its standard error.
func (l *Lab) Try(program string, args ...string) (string, error) {
	return run(nil, program, append([]string{"-c", l.Conf}, args...)...)
}

func (l *Lab) script(env []string, verb string, args ...string) (string, error) {
	return run(env, Source("scripts/ceph-lab"), append([]string{verb, l.Dir}, args...)...)
}

func run(env []string, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	// The caller's own Ceph settings must not lead a test to another cluster.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "CEPH_") }), env...)
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", filepath.Base(program), strings.Join(args, " "), err, stderr.Bytes())
	}
	return string(out), err
}
