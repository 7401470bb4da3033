package shm

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
)

const (
	roleVar, pathVar = "SHM_TEST_ROLE", "SHM_TEST_PATH"
	giftSize         = 100_000
)

var anyone = Config{ArenaSize: 1 << 20, Admit: func(uint32, uint32) bool { return true }}

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVar); role != "" {
		fmt.Println(playPeer(role, transport.Address{Scheme: transport.SHM, Path: os.Getenv(pathVar)}))
		return
	}
	m.Run()
}

// playPeer is the other process. It lends a gift, and lives until the handle ends.
func playPeer(role string, addr transport.Address) (err error) {
	var h transport.Handle
	switch ctx := context.Background(); role {
	case "server":
		ln, err := New(anyone).Listen(ctx, addr)
		if err != nil {
			return err
		}
		fmt.Println("listening")
		if h, err = ln.Accept(); err != nil {
			return err
		}
	case "starved client":
		if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 4096, Max: 4096}); err != nil {
			return err
		}
		fallthrough
	default:
		if h, err = New(anyone).Dial(ctx, addr, nil); err != nil {
			return err
		}
	}
	loan, _ := h.(transport.Lender).Lend(nil, transporttest.Noise(giftSize))
	if err := transporttest.WriteAll(h, fmt.Appendln(nil, loan.ID, loan.Offset)); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, transporttest.Reader(h))
	return err
}

type peer struct {
	*exec.Cmd
	output *bufio.Reader
}

func startPeer(t *testing.T, role string, addr transport.Address, attr *syscall.SysProcAttr) peer {
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), roleVar+"="+role, pathVar+"="+addr.Path)
	cmd.SysProcAttr, cmd.Stderr = attr, os.Stderr
	output, err := cmd.StdoutPipe()
	must(t, err)
	if err = cmd.Start(); err != nil && attr != nil && os.Getenv("GOXIO_REQUIRE") == "" {
		t.Skipf("this host does not let us start such a process: %v", err)
	}
	must(t, err)
	p := peer{cmd, bufio.NewReader(output)}
	t.Cleanup(p.kill)
	return p
}

func (p peer) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

func (p peer) says() error {
	line, _ := p.output.ReadString('\n')
	return errors.New(line)
}

// killHoldingItsGift checks that the death is noticed, and that a loan outlives its lender.
func (p peer) killHoldingItsGift(t *testing.T, h transport.Handle) {
	defer h.Close()
	var loan transport.Loan
	_, err := fmt.Fscanln(transporttest.Reader(h), &loan.ID, &loan.Offset)
	must(t, err)
	gift, err := h.(transport.Lender).Borrow(loan, giftSize)
	must(t, err)
	defer gift.Release()
	p.kill()
	if _, err := transporttest.Reader(h).Read(make([]byte, 1)); !errors.Is(err, errPeerDied) {
		t.Errorf("Read returned %v", err)
	}
	if !bytes.Equal(gift.Bytes(), transporttest.Noise(giftSize)) {
		t.Error("the loan is damaged")
	}
}

func TestKilledPeersLeaveNothing(t *testing.T) {
	ours, theirs := listen(t, Config{}), socketAddress(t)
	descriptors := transporttest.Descriptors(t)
	for range 100 {
		client := startPeer(t, "client", ours.Addr(), nil)
		h, err := ours.Accept()
		must(t, err)
		client.killHoldingItsGift(t, h)

		server := startPeer(t, "server", theirs, nil)
		wantError(t, server.says(), "listening")
		h, err = New(Config{}).Dial(t.Context(), theirs, nil)
		must(t, err)
		server.killHoldingItsGift(t, h)
	}
	if now := transporttest.Descriptors(t); now > descriptors {
		t.Errorf("%d descriptors, up from %d", now, descriptors)
	}
	if files, _ := os.ReadDir(filepath.Dir(theirs.Path)); len(files) != 1 {
		t.Errorf("the dead servers left %v, want only the last one's socket", files)
	}
}

func TestStarvedBackingStoreIsAnError(t *testing.T) {
	ln := listen(t, Config{})
	wantError(t, startPeer(t, "starved client", ln.Addr(), nil).says(), "bytes of shared memory")
	transporttest.Connect(t, New(Config{}), ln)
}

func TestAcrossNamespaces(t *testing.T) {
	const flags = unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWNET | unix.CLONE_NEWNS
	for name, c := range map[string]struct {
		attr    syscall.SysProcAttr
		trusted bool
	}{
		"mapped": {syscall.SysProcAttr{
			Cloneflags:  flags,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: 1234, HostID: os.Geteuid(), Size: 1}},
		}, true},
		// There everybody has the same id, which must not pass for the same user.
		"unmapped": {syscall.SysProcAttr{Cloneflags: flags}, false},
	} {
		t.Run(name, func(t *testing.T) {
			ln := listen(t, Config{})
			client := startPeer(t, "client", ln.Addr(), &c.attr)
			h, err := ln.Accept()
			must(t, err)
			if trusted := h.(transport.Lender).Trusted(); trusted != c.trusted {
				t.Errorf("Trusted() = %v", trusted)
			}
			client.killHoldingItsGift(t, h)
		})
	}
}

func TestAnotherUser(t *testing.T) {
	stranger := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 4321, Gid: 8765}}
	private := listen(t, Config{})
	must(t, os.Chmod(private.Addr().Path, 0o666))
	wantError(t, startPeer(t, "client", private.Addr(), stranger).says(), "user 4321 of group 8765 is not admitted")

	open := listen(t, Config{Admit: func(uid, gid uint32) bool { return uid == 4321 && gid == 8765 }})
	client := startPeer(t, "client", open.Addr(), stranger)
	h, err := open.Accept()
	must(t, err)
	if h.(transport.Lender).Trusted() {
		t.Error("another user is trusted")
	}
	client.killHoldingItsGift(t, h)
}
