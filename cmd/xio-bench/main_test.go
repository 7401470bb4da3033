package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// asCommand makes the test binary act as xio-bench, for the tests and for its own servers.
const asCommand = "XIO_BENCH_TEST_COMMAND"

func TestMain(m *testing.M) {
	// A fuzzer's workers inherit the variable too.
	if os.Getenv(asCommand) != "" && !slices.Contains(os.Args, "-test.fuzzworker") {
		main()
	}
	for name, value := range map[string]string{asCommand: "1", "GORACE": "atexit_sleep_ms=0"} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// A syncBuffer takes the logs of two processes.
type syncBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (s *syncBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.Write(p)
}

func (s *syncBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.String()
}

type outcome struct {
	status         int
	stdout, stderr string
}

func invoke(ctx context.Context, line string) outcome {
	var stdout, stderr syncBuffer
	status := execute(ctx, strings.Fields(line), console{&stdout, &stderr})
	return outcome{status, stdout.String(), stderr.String()}
}

func (o outcome) expect(t *testing.T, status int, said string) outcome {
	t.Helper()
	if o.status != status || !strings.Contains(o.stderr, said) {
		t.Fatalf("want status %d and %q on stderr; got status %d\nstdout: %s\nstderr: %s", status, said, o.status, o.stdout, o.stderr)
	}
	return o
}

func (o outcome) result(t *testing.T) (r result) {
	t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &r); err != nil {
		t.Fatalf("stdout is not one JSON object: %v\n%s\nstderr: %s", err, o.stdout, o.stderr)
	}
	return r
}

// expectClean runs a command line that must complete ops operations on the transport.
func expectClean(t *testing.T, line, transport string, ops uint64) result {
	t.Helper()
	r := invoke(t.Context(), line+" --json").expect(t, 0, "").result(t)
	if r.Transport != transport || r.Ops != ops || r.Errors+r.Lost+r.Duplicated+r.Corrupt != 0 {
		t.Fatalf("%s: want %d clean operations on %s; got %+v", line, ops, transport, r)
	}
	return r
}

// A process is xio-bench with signals of its own.
type process struct {
	*exec.Cmd
	stdout *bufio.Reader
	stderr syncBuffer
}

func startProcess(t *testing.T, line string) *process {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	p := &process{Cmd: exec.Command(self, strings.Fields(line)...)}
	p.Stderr, p.SysProcAttr = &p.stderr, &syscall.SysProcAttr{Setpgid: true}
	stdout, err := p.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	p.stdout = bufio.NewReader(stdout)
	t.Cleanup(func() {
		_, _ = p.Process.Kill(), p.Wait() // The test may have ended it already.
	})
	return p
}

func (p *process) listening(t *testing.T) string {
	t.Helper()
	line, err := p.stdout.ReadString('\n')
	uri, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		t.Fatalf("the server printed %q (%v); stderr: %s", line, err, p.stderr.String())
	}
	return uri
}

// interrupt acts as Ctrl-C does, on the whole group, and waits for the end.
func (p *process) interrupt(t *testing.T) outcome {
	t.Helper()
	if err := syscall.Kill(-p.Process.Pid, syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	var stdout bytes.Buffer
	if _, err := stdout.ReadFrom(p.stdout); err != nil {
		t.Fatal(err)
	}
	_ = p.Wait() // The status tells.
	return outcome{p.ProcessState.ExitCode(), stdout.String(), p.stderr.String()}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
