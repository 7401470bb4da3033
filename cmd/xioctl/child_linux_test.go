package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/xio"
)

type child struct {
	pid         int
	socket, uri string
}

// startChild builds without the race detector, whose own memory is several times the program's.
func startChild(t *testing.T) *child {
	binary := filepath.Join(t.TempDir(), "server")
	if out, err := exec.Command("go", "build", "-race=false", "-buildvcs=false", "-o", binary, "./testdata/server").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	c := &child{socket: socketPath(t)}
	cmd := exec.Command(binary, c.socket)
	cmd.Stderr = os.Stderr
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if in.Close(); cmd.Wait() != nil {
			t.Errorf("the server ended with %v", cmd.ProcessState)
		}
	})
	c.pid, c.uri = cmd.Process.Pid, strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n')))
	return c
}

func (c *child) connect(t *testing.T) net.Conn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(c.uri, "tcp://")))
	t.Cleanup(func() { conn.Close() })
	return conn
}

// peakMemory returns the most bytes that were ever resident.
func (c *child) peakMemory() int {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.pid)))
	return must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))) << 10
}

func TestStatusNamesAcceptsThatKeepFailing(t *testing.T) {
	t.Parallel()
	server := startChild(t)
	established := newNode(t, xio.Config{}).dial(server.uri)
	if err := unix.Prlimit(server.pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 32, Max: 32}, nil); err != nil {
		t.Fatal(err)
	}
	var crowd []net.Conn
	for range 200 {
		crowd = append(crowd, server.connect(t))
	}
	for range 10 { // more often than the admin socket has spare descriptors
		awaitStatus(t, server.socket, `! listener tcp://\S+ has failed to accept for .*too many open files`, `FAILING`)
	}
	call(t, established, 64)
	for _, conn := range crowd {
		conn.Close()
	}
	awaitStatus(t, server.socket, `nothing is stuck`, `LISTENING .*too many open files`)
}
