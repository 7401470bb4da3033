package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// An ownServer is this program again, serving one transport until its stdin closes.
// So it ends with its owner, however that ends.
type ownServer struct {
	uri   string
	cmd   *exec.Cmd
	stdin io.Closer
	dir   string // holds the socket for shm, or the certificate for tls
	credentials
}

// errNoServer says that a transport cannot be served here.
var errNoServer = errors.New("cannot serve")

func startOwnServer(transport string, e experiment, stderr io.Writer) (_ *ownServer, err error) {
	s, w := &ownServer{credentials: e.credentials}, e.points[0]
	defer func() {
		if err != nil {
			_ = os.RemoveAll(s.dir) // The first error says more.
		}
	}()
	uri, err := s.address(transport)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	m, err := json.Marshal(w.mode)
	if err != nil {
		return nil, err
	}
	connections := 0
	for _, point := range e.points {
		connections = max(connections, point.Connections*point.weight())
	}
	s.cmd = exec.Command(self, "serve", uri, "--owned", string(m), "--max-connections", strconv.Itoa(connections), "--log-level="+e.LogLevel)
	if e.CPUProfile != "" {
		s.cmd.Args = append(s.cmd.Args, "--cpu-profile="+e.CPUProfile+".server")
	}
	if e.Metrics {
		s.cmd.Args = append(s.cmd.Args, "--metrics")
	}
	if s.Cert != "" {
		s.cmd.Args = append(s.cmd.Args, "--cert="+s.Cert, "--key="+s.Key, "--ca="+s.CA)
	}
	// In a group of its own it misses Ctrl-C, and can still report its counts.
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	log := new(heldWriter)
	s.cmd.Stderr = log
	if s.stdin, err = s.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := s.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n') // Without a line, the server's stderr says why.
	var ok bool
	if s.uri, ok = strings.CutPrefix(strings.TrimSpace(line), listeningOn); !ok {
		cause := fmt.Sprint(s.stop())
		if said := strings.TrimSpace(log.held.String()); said != "" {
			cause = strings.TrimSuffix(strings.TrimPrefix(said, "xio-bench: "), "\n"+tryHelp)
		}
		return nil, fmt.Errorf("%w %s: %s", errNoServer, transport, cause)
	}
	log.release(stderr)
	return s, nil
}

func (s *ownServer) address(transport string) (uri string, err error) {
	switch transport {
	case "shm":
		s.dir, err = os.MkdirTemp("", "xio-bench")
		return "shm://" + filepath.Join(s.dir, "sock"), err
	case "tls":
		if s.Cert == "" {
			if s.dir, err = os.MkdirTemp("", "xio-bench"); err == nil {
				s.credentials, err = selfSigned(filepath.Join(s.dir, "both.pem"))
			}
		}
		return "tls://127.0.0.1:0", err
	case "rdma":
		return "rdma://" + net.JoinHostPort(rdmaHost(), "0"), nil
	case "v2", "v1":
		return transport + ":127.0.0.1:0", nil
	}
	return "tcp://127.0.0.1:0", nil
}

// rdmaHost returns an IP address of an RDMA device, since RDMA has no loopback. If there
// is none it returns the loopback address, on which the library says what is missing.
func rdmaHost() string {
	var names []string
	roce, _ := filepath.Glob("/sys/class/infiniband/*/ports/*/gid_attrs/ndevs/0") // The patterns are well-formed.
	for _, path := range roce {
		if name, err := os.ReadFile(path); err == nil {
			names = append(names, string(bytes.TrimSpace(name)))
		}
	}
	ipoib, _ := filepath.Glob("/sys/class/infiniband/*/device/net/*")
	for _, path := range ipoib {
		names = append(names, filepath.Base(path))
	}
	for _, name := range names {
		device, err := net.InterfaceByName(name)
		if err != nil || device.Flags&net.FlagUp == 0 {
			continue
		}
		addrs, _ := device.Addrs() // A device whose addresses cannot be read is passed over.
		for _, addr := range addrs {
			if prefix, ok := addr.(*net.IPNet); ok && prefix.IP.IsGlobalUnicast() {
				return prefix.IP.String()
			}
		}
	}
	return "127.0.0.1"
}

func (s *ownServer) stop() error {
	_ = s.stdin.Close() // Wait reports all that matters.
	defer time.AfterFunc(30*time.Second, func() { _ = s.cmd.Process.Kill() }).Stop()
	err := s.cmd.Wait()
	if err != nil {
		err = fmt.Errorf("the own server: %w", err)
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}

// A heldWriter keeps what is written until release, so that a failed start becomes an error.
type heldWriter struct {
	mu   sync.Mutex
	held bytes.Buffer
	to   io.Writer
}

func (w *heldWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.to == nil {
		return w.held.Write(p)
	}
	return w.to.Write(p)
}

func (w *heldWriter) release(to io.Writer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.to = to
	_, _ = w.held.WriteTo(to) // Logs are best effort.
}
