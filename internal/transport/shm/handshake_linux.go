package shm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

// A handshake is the same at both ends: three rounds, in each of which an end sends a
// message and then reads the peer's. They greet, offer their segments, and say that they
// are ready. An end that fails sends a refusal with its reason instead.
type handshake struct {
	conn      *net.UnixConn
	own, peer *segment
	user      *unix.Ucred
	trusted   bool
}

// establish turns conn into a handle, or closes it.
func (s *sharedMemory) establish(ctx context.Context, conn *net.UnixConn, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	hs := handshake{conn: conn}
	err := hs.run(&s.Config)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_, _ = conn.Write(message{kind: refusal, reason: err.Error()}.encode()) // a courtesy
		conn.Close()
		hs.own.discard()
		hs.peer.discard()
		return nil, fmt.Errorf("handshake on %s: %w", addr, err)
	}
	log.Trace("shm mapped", zap.Stringer("address", addr), zap.Int32("peer_pid", hs.user.Pid), zap.Uint32("peer_uid", hs.user.Uid),
		zap.Bool("trusted", hs.trusted), zap.Int("arena", len(hs.own.arena)), zap.Int("peer_arena", len(hs.peer.arena)))
	return newHandle(addr, conn, hs.own, hs.peer, hs.trusted), nil
}

func (hs *handshake) run(cfg *Config) (err error) {
	if hs.user, err = peerUser(hs.conn); err != nil {
		return err
	}
	admitted := isOwnUser(hs.user.Uid)
	hs.trusted = admitted
	if cfg.Admit != nil {
		admitted = cfg.Admit(hs.user.Uid, hs.user.Gid)
	}
	if !admitted {
		return fmt.Errorf("user %d of group %d is not admitted by user %d: %w", hs.user.Uid, hs.user.Gid, os.Geteuid(), os.ErrPermission)
	}
	// Across user namespaces the two ends may disagree, and then neither trusts.
	err = hs.round(message{kind: greeting, sameUser: hs.trusted}, nil, func(theirs message, _ []int) error {
		hs.trusted = hs.trusted && theirs.sameUser
		return nil
	})
	if err != nil {
		return err
	}
	if err := hs.swapSegments(cfg.ArenaSize); err != nil {
		return err
	}
	return hs.round(message{kind: ready}, nil, func(message, []int) error { return nil })
}

func (hs *handshake) swapSegments(arenaSize int) error {
	own, fd, err := createSegment((arenaSize+unitSize-1)/unitSize*unitSize, hs.trusted)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	hs.own = own
	return hs.round(message{kind: offer}, unix.UnixRights(fd), func(_ message, fds []int) (err error) {
		if len(fds) != 1 {
			return fmt.Errorf("%w: it offered %d descriptors", errProtocol, len(fds))
		}
		hs.peer, err = openSegment(fds[0], hs.trusted)
		return err
	})
}

// round reads even if the peer has hung up, for a refusal may be waiting to say why.
func (hs *handshake) round(ours message, rights []byte, use func(theirs message, fds []int) error) error {
	_, _, sendErr := hs.conn.WriteMsgUnix(ours.encode(), rights, nil)
	if sendErr != nil && !errors.Is(sendErr, unix.EPIPE) && !errors.Is(sendErr, unix.ECONNRESET) {
		return sendErr
	}
	theirs, fds, err := receive(hs.conn)
	defer closeAll(fds)
	switch {
	case err != nil:
		return err
	case theirs.kind == refusal:
		return fmt.Errorf("the peer refused: %q", theirs.reason)
	case theirs.kind != ours.kind:
		return fmt.Errorf("%w: it sent message %d in round %d", errProtocol, theirs.kind, ours.kind)
	}
	return use(theirs, fds)
}

func peerUser(conn *net.UnixConn) (user *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { user, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return user, errors.Join(controlErr, os.NewSyscallError("getsockopt", err))
}

// isOwnUser allows for user namespaces, in which all users that have no mapping share one
// id. That id names a single user only in a namespace that maps them all.
func isOwnUser(uid uint32) bool {
	if uid != uint32(os.Geteuid()) {
		return false
	}
	unmapped := "65534"
	if setting, err := os.ReadFile("/proc/sys/kernel/overflowuid"); err == nil {
		unmapped = strings.TrimSpace(string(setting))
	}
	if strconv.FormatUint(uint64(uid), 10) != unmapped {
		return true
	}
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	return slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}
