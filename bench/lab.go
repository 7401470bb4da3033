package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/bench/internal/rig"
)

// root is the main module, seen from this one.
const root = ".."

// A lab builds the measuring programs from the present source, and runs them.
type lab struct {
	duration time.Duration
	metrics  bool // xio-bench collects them
	dir      string
	cpus     []string // those that this process may use
	steal    func(during func()) float64
}

func newLab(duration time.Duration) (*lab, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	l := &lab{duration: duration, steal: stolenDuring}
	for cpu := 0; len(l.cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			l.cpus = append(l.cpus, strconv.Itoa(cpu))
		}
	}
	var err error
	l.dir, err = os.MkdirTemp("", "goxio-bench")
	return l, err
}

func (l *lab) close() { _ = os.RemoveAll(l.dir) } // What is left lies in the temporary directory.

// A program is a main package of this module or of the main one.
type program struct{ module, pkg, tags string }

var (
	xioBench   = program{module: root, pkg: "./cmd/xio-bench"}
	floors     = program{module: ".", pkg: "./floors"}
	peers      = program{module: ".", pkg: "./peers"}
	probes     = program{module: ".", pkg: "./probes"}
	rdmaProbes = program{module: ".", pkg: "./probes", tags: "rdma"}
)

// binary builds p, the first time that it is asked for.
func (l *lab) binary(ctx context.Context, p program) (string, error) {
	file := filepath.Join(l.dir, path.Base(p.pkg)+p.tags)
	if _, err := os.Stat(file); err == nil {
		return file, nil
	}
	_, err := output(ctx, "go", "-C", p.module, "build", "-tags", p.tags, "-o", file, p.pkg)
	return file, err
}

// figures runs p, behind the words of wrapper, and reads the JSON that it prints.
func (l *lab) figures(ctx context.Context, wrapper []string, p program, args ...string) (f rig.Figures, err error) {
	file, err := l.binary(ctx, p)
	if err != nil {
		return f, err
	}
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	text, err := output(ctx, append(append(wrapper, file), args...)...)
	if err != nil {
		return f, err
	}
	return f, json.Unmarshal(text, &f)
}

// bounded ends a turn that hangs.
func (l *lab) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, 2*time.Minute+30*l.duration)
}

// command returns a command that ends with ctx, together with its children.
func command(ctx context.Context, words ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

func output(ctx context.Context, words ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := command(ctx, words...)
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil {
		return text, fmt.Errorf("%s: %w: %s", filepath.Base(words[0]), err, strings.TrimSpace(stderr.String()))
	}
	return text, nil
}
