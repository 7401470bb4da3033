package compat

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/testca"
)

// released is the commit of the first release.
const released = "7b4d9f8"

// TestTheReleasedBuildIsStillSpokenTo runs its xio-bench against the present one, with every
// byte verified, while the client's links are cut.
func TestTheReleasedBuildIsStillSpokenTo(t *testing.T) {
	dir := t.TempDir()
	old, present, checkout := filepath.Join(dir, "old"), filepath.Join(dir, "present"), shell{t: t, dir: root(t)}
	if exec.CommandContext(t.Context(), "git", "-C", checkout.dir, "cat-file", "-e", released).Run() != nil {
		t.Skip("this checkout has no history")
	}
	source := shell{t: t, dir: t.TempDir()}
	checkout.run("git", "archive", "--output", old+".tar", released)
	source.run("tar", "-xf", old+".tar")
	source.run("go", "build", "-trimpath", "-o", old, "./cmd/xio-bench")
	checkout.run("go", "build", "-o", present, "./cmd/xio-bench")
	credentials := writeCredentials(t, dir)
	sockets, err := os.MkdirTemp("", "xio") //nolint:usetesting // t.TempDir can be too long for a socket's path
	must(t, err)
	defer os.RemoveAll(sockets)

	for _, ends := range [][2]string{{old, present}, {present, old}} {
		for _, listen := range []string{"tcp://127.0.0.1:0", "tls://127.0.0.1:0", "shm://" + sockets + "/" + filepath.Base(ends[0]), "v2:127.0.0.1:0"} {
			scheme, _, _ := strings.Cut(listen, ":")
			t.Run(filepath.Base(ends[0])+" server on "+scheme, func(t *testing.T) {
				uri := startServer(t, ends[0], append([]string{listen}, credentials...))
				flags := credentials
				if ends[0] == old && scheme == "tcp" { // which has no stripes, and must be offered none
					flags = append([]string{uri, "--stripe"}, flags...)
				}
				for _, api := range []string{"xio", "messenger"} {
					if scheme != "v2" || api == "messenger" {
						runWithCuts(t, ends[1], slices.Concat([]string{uri}, flags, []string{"--api", api}))
					}
				}
			})
		}
	}
}

// writeCredentials returns the flags for TLS, with which both ends have the same certificate.
func writeCredentials(t *testing.T, dir string) (flags []string) {
	config := testca.New(t).Config("xio-bench")
	own := config.Certificates[0]
	chains, err := own.Leaf.Verify(x509.VerifyOptions{Roots: config.RootCAs})
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	must(t, err)
	for flag, block := range map[string]*pem.Block{
		"cert": {Type: "CERTIFICATE", Bytes: own.Leaf.Raw}, "key": {Type: "PRIVATE KEY", Bytes: key}, "ca": {Type: "CERTIFICATE", Bytes: chains[0][1].Raw},
	} {
		file := filepath.Join(dir, flag+".pem")
		must(t, os.WriteFile(file, pem.EncodeToMemory(block), 0o600))
		flags = append(flags, "--"+flag, file)
	}
	return flags
}

func startServer(t *testing.T, program string, args []string) (uri string) {
	server := exec.CommandContext(t.Context(), program, append([]string{"serve"}, args...)...)
	output, err := server.StdoutPipe()
	must(t, err)
	server.Stderr = server.Stdout
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the context has killed it
	line, err := bufio.NewReader(output).ReadString('\n')
	uri, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		t.Fatalf("the server says %q, %v", line, err)
	}
	return uri
}

// runWithCuts makes small and large calls, for long enough that each size meets a cut.
func runWithCuts(t *testing.T, program string, args []string) {
	for duration := 250 * time.Millisecond; ; duration *= 2 {
		var stdout, stderr bytes.Buffer
		client := exec.CommandContext(t.Context(), program, slices.Concat([]string{"run"}, args, []string{
			"--json", "--verify", "--poll", "0", "--warmup", "0", "--depth", "4", "--size", "64,300K", "--reply-size", "20K", "--duration", duration.String(),
		})...)
		client.Stdout, client.Stderr = &stdout, &stderr
		must(t, client.Start())
		if err := cutUntilExit(t, client, duration/3); err != nil {
			t.Fatalf("%v: %v\n%s%s", args, err, &stdout, &stderr)
		}
		var result struct {
			Runs []struct{ Ops, Errors, Lost, Duplicated, Corrupt, Reconnects int }
		}
		must(t, json.Unmarshal(stdout.Bytes(), &result))
		resumed := 0
		for _, run := range result.Runs {
			if run.Errors+run.Lost+run.Duplicated+run.Corrupt != 0 {
				t.Fatalf("%v: %+v", args, run)
			}
			if run.Ops > 0 && run.Reconnects > 0 {
				resumed++
			}
		}
		if resumed == 2 {
			return
		}
		if duration > 10*time.Second {
			t.Fatalf("%v: no calls across a resume: %+v", args, result)
		}
	}
}

// cutUntilExit shuts down, once in each period, the sockets of our child that were there a period
// earlier. That spares most handshakes, and works on every transport, as a proxy would not.
func cutUntilExit(t *testing.T, child *exec.Cmd, period time.Duration) error {
	process, err := unix.PidfdOpen(child.Process.Pid, 0)
	must(t, err)
	defer unix.Close(process)
	exited, seen := make(chan error, 1), map[uint64]bool{}
	go func() { exited <- child.Wait() }()
	for ticks := time.Tick(period); ; {
		select {
		case err := <-exited:
			return err
		case <-ticks:
		}
		for theirs := 3; theirs < 32; theirs++ {
			fd, err := unix.PidfdGetfd(process, theirs, 0)
			if errors.Is(err, unix.EPERM) && theirs == 3 && len(seen) == 0 {
				t.Skip("this host lets no process reach its child's sockets")
			}
			var stat unix.Stat_t
			if err == nil && unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
				if seen[stat.Ino] {
					_ = unix.Shutdown(fd, unix.SHUT_RDWR) // it may have ended already
				}
				seen[stat.Ino] = true
			}
			if err == nil {
				unix.Close(fd)
			}
		}
	}
}
