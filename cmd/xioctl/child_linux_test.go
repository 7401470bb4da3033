package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/observe/admin"
	"github.com/goxio/goxio/xio"
)

const childVar = "XIOCTL_TEST_SERVER"

// With childVar set, the test binary is an echo server with the default Config, until its input ends.
func init() {
	socket := os.Getenv(childVar)
	if socket == "" {
		return
	}
	endpoint := must(xio.New(xio.Config{}))
	must(admin.Listen(socket, admin.Config{Endpoints: []*xio.Endpoint{endpoint}}))
	fmt.Println(must(endpoint.Listen(context.Background(), echo, loopback)).Addrs()[0])
	must(io.Copy(io.Discard, os.Stdin))
	os.Exit(0)
}

type child struct {
	pid         int
	socket, uri string
}

func startChild(t *testing.T) *child {
	c := &child{socket: socketPath(t)}
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), childVar+"="+c.socket), os.Stderr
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
