package conformance

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/goxio/goxio/xio"
)

// childVar holds a child's role and URI.
const childVar = "GOXIO_CONFORMANCE_CHILD"

// The roles of a child.
const (
	roleEcho  = "echo"  // listens and echoes
	roleStuck = "stuck" // listens, and its handler never returns
	roleFlood = "flood" // dials and makes large calls
)

// Child takes over the process if the suite started it as a peer to kill, and otherwise returns.
func Child() {
	role, uri, ok := strings.Cut(os.Getenv(childVar), " ")
	if !ok {
		return
	}
	go func() {
		if err := play(role, uri); err != nil {
			log.Fatalf("child %s: %v", role, err)
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin) // it ends with the parent
	os.Exit(0)
}

func play(role, uri string) error {
	ctx := context.Background()
	endpoint, err := xio.New(xio.Config{Poll: xio.NoPoll})
	if err != nil {
		return err
	}
	if role == roleFlood {
		s, err := endpoint.Dial(ctx, uri)
		if err != nil {
			return err
		}
		fmt.Println(uri)
		for id := 0; err == nil; id++ {
			err = s.Start(ctx, stamped(id, 4*chunk), xio.Op{OnReply: func(*xio.Reply, error) {}})
		}
		return nil
	}
	handle := echo
	if role == roleStuck {
		handle = func(*xio.Request) { select {} }
	}
	l, err := endpoint.Listen(ctx, xio.Handler{Message: handle}, uri)
	if err == nil {
		fmt.Println(l.Addrs()[0])
	}
	return err
}

// spawn starts a child, and returns once it listens or has dialled. kill is SIGKILL, and waits for it.
func (r *rig) spawn(role, uri string) (bound string, kill func()) {
	r.Helper()
	if !r.Processes {
		r.Skip("no other process can reach this network")
	}
	self, err := os.Executable()
	r.must(err)
	child := exec.CommandContext(r.ctx, self, "-test.run=^$")
	child.Env, child.Stderr = append(os.Environ(), childVar+"="+role+" "+uri), os.Stderr
	_, err = child.StdinPipe()
	r.must(err)
	out, err := child.StdoutPipe()
	r.must(err)
	r.must(child.Start())
	kill = func() {
		_ = child.Process.Kill() // both fail only the second time
		_ = child.Wait()
	}
	r.Cleanup(kill)
	line, err := bufio.NewReader(out).ReadString('\n')
	r.must(err)
	return strings.TrimSpace(line), kill
}

// noticeDeath is a PeerTimeout for transports on which a killed peer may say nothing.
func (r *rig) noticeDeath() time.Duration { return r.stretch(5 * time.Second) }
