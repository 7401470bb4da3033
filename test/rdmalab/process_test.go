package rdmalab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/xio"
)

const childVar = "GOXIO_RDMALAB_CHILD"

// playChild takes over a process that spawn started. It prints one line, and ends with its parent.
func playChild() {
	role, uri, ok := strings.Cut(os.Getenv(childVar), " ")
	if !ok {
		return
	}
	ctx := context.Background()
	switch role {
	case "serve":
		fmt.Println(must(must(xio.New(xio.Config{Poll: xio.NoPoll})).Listen(ctx, echo, uri)).Addrs()[0])
	case "64KiB":
		fmt.Println(callAsNobody(ctx, 64<<10, xio.Config{}, uri))
	case "64KiB-unforeseen":
		fmt.Println(callAsNobody(ctx, 64<<10, xio.Config{MaxPinnedMemory: 1 << 30}, uri))
	case "memlock":
		fmt.Println(verbs.System().Memlock())
	case "8MiB":
		fmt.Println(callAsNobody(ctx, 8<<20, xio.Config{}, uri))
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// callAsNobody makes its endpoint as root, like a daemon, and uses it after dropping that.
func callAsNobody(ctx context.Context, memlock uint64, cfg xio.Config, uri string) string {
	cfg.Poll = xio.NoPoll
	e := must(xio.New(cfg))
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: memlock, Max: memlock}); err != nil {
		return err.Error()
	}
	if err := syscall.Setuid(65534); err != nil {
		return err.Error()
	}
	s, err := e.Dial(ctx, uri)
	for _, size := range []int{64, 20 << 10, 100 << 10, 300 << 10, 1 << 20, 6 << 20} { // more slabs than may be pinned
		if err == nil {
			data := noise(size)
			var reply *xio.Reply
			if reply, err = s.Call(ctx, xio.Message{Data: xio.Plain(data)}); err == nil && string(reply.Bytes()) != string(data) {
				return "a reply was damaged"
			}
			reply.Release()
		}
	}
	e.Close()
	return fmt.Sprintf("error: %v; objects left: %d", err, verbs.SystemCounts().Objects)
}

func spawn(t *testing.T, role, uri string) (child *os.Process, line string) {
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), childVar+"="+role+" "+uri), os.Stderr
	must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // the test may have done so
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	check(t, err)
	return cmd.Process, strings.TrimSpace(line)
}

func TestGuestUnprivileged(t *testing.T) {
	lab := Guest(t)
	uri := lab.serve(t, lab.endpoint(t, xio.Config{}), echo, 1)[0]
	remedy := []string{"need 512 KiB", "memlock limit is 64 KiB", "ulimit -l", "objects left: 0"}
	for role, want := range map[string][]string{"8MiB": {"error: <nil>; objects left: 0"}, "64KiB": remedy, "64KiB-unforeseen": remedy} {
		_, line := spawn(t, role, uri)
		t.Logf("%s: %s", role, line)
		wantError(t, errors.New(line), want...)
	}
}

// Root of a user namespace has CAP_IPC_LOCK, and the kernel holds it to the limit all the same.
func TestGuestMemlockBindsInAUserNamespace(t *testing.T) {
	RequireGuest(t)
	for wrapper, want := range map[string]string{"": "1048576 false\n", "unshare -Ur": "1048576 true\n"} {
		if got := Shell(t, "ulimit -l 1024; %s='memlock -' %s %q", childVar, wrapper, must(os.Executable())); got != want {
			t.Errorf("under %q the limit and whether it binds are %q", wrapper, got)
		}
	}
}

func TestGuestIncompleteInstallationHasARemedy(t *testing.T) {
	RequireGuest(t)
	for hide, want := range map[string][]string{
		"--bind /dev/null /usr/lib/*/librdmacm.so.1": {"librdmacm.so.1", "install rdma-core"},
		"-t tmpfs none /etc/libibverbs.d":            {"has RDMA device " + Guest(t).Profile.Name + "0", "ibverbs-providers"},
	} {
		out := Shell(t, `%s='8MiB rdma://192.0.2.2:1' unshare -m sh -c 'mount %s && exec "$0"' %q`, childVar, hide, must(os.Executable()))
		wantError(t, errors.New(out), append(want, verbs.ErrUnavailable.Error())...)
	}
}

func TestGuestSubprocessesInheritNothing(t *testing.T) {
	lab := Guest(t)
	l := newLoad(t)
	s, _ := dial(t, lab.endpoint(t, xio.Config{}), lab.serve(t, lab.endpoint(t, xio.Config{}), l.handler(), 1)...)
	stop := l.start(s)
	for range 3 {
		l.flowsOver(s, transport.RDMA, lab.Addr(1).Host)
		if open := Shell(t, "ls -l /proc/self/fd"); strings.Contains(open, "infiniband") {
			t.Errorf("a subprocess has\n%s", open)
		}
	}
	if failures := stop(); failures != nil || s.Snapshot().Reconnects != 0 {
		t.Errorf("%v, %+v", failures, s.Snapshot())
	}
}

func TestGuestPortDownIsNamedToTheDialler(t *testing.T) {
	lab := Guest(t)
	p := lab.pair(t, rdma.Config{})
	lab.SetPort(0, false)
	_, err := p.client.Dial(patience(t), p.target, nil)
	wantError(t, err, "rdma link")
}
