package shm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

const maxPath = len(unix.RawSockaddrUnix{}.Path) - 1

func (s *sharedMemory) check(addr transport.Address) error {
	switch {
	case s.ArenaSize < 0 || s.ArenaSize > maxArenaSize:
		return fmt.Errorf("shm: an arena of %d bytes is not from 0 to %d", s.ArenaSize, maxArenaSize)
	case addr.Path == "" || len(addr.Path) > maxPath:
		return fmt.Errorf("%w %q: a socket's path has 1 to %d bytes, not %d", transport.ErrBadAddress, addr, maxPath, len(addr.Path))
	}
	return nil
}

func (s *sharedMemory) Dial(ctx context.Context, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	if err := s.check(addr); err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", addr.Path)
	if err != nil {
		return nil, err
	}
	return s.establish(ctx, conn.(*net.UnixConn), addr, log)
}

// bind listens at path, in place of a socket file that a dead process left there.
func bind(ctx context.Context, path string, openToAll bool) (net.Listener, error) {
	var config net.ListenConfig
	if abstract := strings.HasPrefix(path, "@"); abstract {
		return config.Listen(ctx, "unix", path)
	}
	defer lockDirectory(ctx, filepath.Dir(path))()
	socket, err := config.Listen(ctx, "unix", path)
	if errors.Is(err, unix.EADDRINUSE) && isStale(ctx, path) {
		if err := os.Remove(path); err != nil {
			return nil, fmt.Errorf("shm: removing a stale socket: %w", err)
		}
		socket, err = config.Listen(ctx, "unix", path)
	}
	if err != nil {
		return nil, err
	}
	owned := &socketFile{Listener: socket}
	if owned.path, err = filepath.Abs(path); err == nil {
		owned.file, err = os.Lstat(path)
	}
	if err == nil && openToAll {
		err = os.Chmod(path, 0o666)
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	socket.(*net.UnixListener).SetUnlinkOnClose(false)
	return owned, nil
}

// A socketFile is a listener that removes its own file, and none that has taken its place.
type socketFile struct {
	net.Listener
	path    string
	file    os.FileInfo
	removal sync.Once
}

// Close looks while the socket is open, for until then no other file can get its inode.
func (s *socketFile) Close() error {
	s.removal.Do(func() {
		defer lockDirectory(context.Background(), filepath.Dir(s.path))()
		if now, err := os.Lstat(s.path); err == nil && os.SameFile(now, s.file) {
			_ = os.Remove(s.path) // the next listener replaces a stale socket
		}
	})
	return s.Listener.Close()
}

func isStale(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != os.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED)
}

// lockDirectory keeps two starting servers from each taking the other's new socket for
// stale. It needs no lock file, and goes on without the lock if that is not to be had.
func lockDirectory(ctx context.Context, path string) (unlock func()) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return func() { unix.Close(fd) }
}
