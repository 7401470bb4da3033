package admin

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A process that is out of descriptors is one that needs inspecting, so some are kept for that.
	spareDescriptors = 4
	retryPause       = 100 * time.Millisecond
)

// mu guards spares, and is a leaf.
type socket struct {
	listener *net.UnixListener
	path     string
	file     fs.FileInfo

	mu     sync.Mutex
	spares []int
}

func listen(path string) (*socket, error) {
	if path == "" || strings.ContainsAny(path[:1], "@\x00") {
		return nil, errors.New("want the path of a file: an abstract socket is open to every user")
	}
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return nil, fmt.Errorf("a socket's path has at most %d bytes", limit)
	}
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	unbound := os.NewFile(uintptr(fd), path)
	defer unbound.Close()
	if err := bind(fd, path); err != nil {
		return nil, err
	}
	// Nobody can connect before listen, so the mode is right from the first moment.
	s := &socket{path: path}
	if err = os.Chmod(path, 0o600); err == nil {
		s.file, err = os.Lstat(path)
	}
	if err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	var listener net.Listener
	if err == nil {
		listener, err = net.FileListener(unbound)
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	s.listener = listener.(*net.UnixListener)
	s.keepSpares()
	return s, nil
}

func bind(fd int, path string) error {
	addr := &unix.SockaddrUnix{Name: path}
	if err := unix.Bind(fd, addr); !errors.Is(err, unix.EADDRINUSE) {
		return err
	}
	if file, err := os.Lstat(path); err != nil || file.Mode().Type() != fs.ModeSocket {
		return errors.New("something other than a socket is there")
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		conn.Close()
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return fmt.Errorf("%w by another process", unix.EADDRINUSE)
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	return unix.Bind(fd, addr)
}

// accept pauses before it returns an error.
func (s *socket) accept() (net.Conn, error) {
	s.keepSpares()
	conn, err := s.listener.Accept()
	switch {
	case err == nil || errors.Is(err, net.ErrClosed):
	case !errors.Is(err, unix.EMFILE):
		time.Sleep(retryPause)
	case s.awaitClient(): // only now, lest another part of the process take the spare
		if s.dropSpares(1) > 0 {
			return s.listener.Accept()
		}
		time.Sleep(retryPause)
	}
	return conn, err
}

func (s *socket) awaitClient() (waiting bool) {
	if raw, err := s.listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails only once closed
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(retryPause.Milliseconds()))
			waiting = n > 0
		})
	}
	return waiting
}

func (s *socket) keepSpares() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.spares) < spareDescriptors {
		fd, err := unix.Open("/", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return
		}
		s.spares = append(s.spares, fd)
	}
}

func (s *socket) dropSpares(most int) (dropped int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dropped = min(most, len(s.spares))
	for _, fd := range s.spares[:dropped] {
		unix.Close(fd)
	}
	s.spares = s.spares[dropped:]
	return dropped
}

// close leaves alone a socket that a successor has put at the path.
func (s *socket) close() (err error) {
	if file, _ := os.Lstat(s.path); file != nil && os.SameFile(file, s.file) {
		err = os.Remove(s.path)
	}
	return errors.Join(err, s.listener.Close())
}
