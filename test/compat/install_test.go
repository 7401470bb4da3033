package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// A shell runs commands in a directory, with additions to the environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) with(env ...string) shell { return shell{s.t, s.dir, append(env, s.env...)} }

func (s shell) run(name string, args ...string) string {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, append(os.Environ(), s.env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s %v: %v\n%s%s", name, args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// TestFromOutsideTheCheckout gets the module from a git URL, as users will. Only files can
// be fetched: the repository, and the dependencies in this machine's module cache.
func TestFromOutsideTheCheckout(t *testing.T) {
	if os.Getenv("GOXIO_REQUIRE") == "" {
		t.Skip("it needs git, make and a C compiler, and compiles everything afresh: run make test")
	}
	repository, scratch := t.TempDir(), t.TempDir()
	checkout := shell{t: t, dir: root(t)}
	git := shell{t, repository, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}}
	git.run("git", "init", "--quiet")
	git.run("git", "--work-tree", checkout.dir, "add", "--all")
	git.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message", "The working tree")
	git.run("git", "tag", "v0.0.1")
	git.run("git", "tag", "xiogrpc/v0.0.1")
	git.run("git", "reset", "--quiet", "--hard")

	user := shell{t, t.TempDir(), []string{
		"GOPRIVATE=" + module, "GOSUMDB=off", "GOWORK=off", "GOFLAGS=-trimpath -modcacherw",
		"GOPROXY=file://" + filepath.Join(checkout.run("go", "env", "GOMODCACHE"), "cache", "download"),
		"GOMODCACHE=" + filepath.Join(scratch, "modules"), "GOBIN=" + filepath.Join(scratch, "bin"),
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}}
	must(t, os.WriteFile(filepath.Join(user.dir, "main.go"), []byte(readmeProgram(t)), 0o644))
	user.run("go", "mod", "init", "example.com/user")
	user.run("go", "get", module+"/messenger@v0.0.1")
	for _, build := range [][]string{{"CGO_ENABLED=0", ""}, {"CGO_ENABLED=1", "rdma"}} {
		if got := user.with(build[0]).run("go", "run", "-tags", build[1], "."); got != readmeOutput {
			t.Errorf("with %s the README's program printed %q", build[0], got)
		}
	}

	tryGRPC(user)

	user.run("go", "install", module+"/cmd/xio-bench@v0.0.1", module+"/cmd/xioctl@v0.0.1")
	tryCommands(user, filepath.Join(scratch, "bin"))

	name := "goxio-v0.0.1-" + runtime.GOOS + "-" + runtime.GOARCH
	git.run("make", "dist")
	user.run("tar", "-xzf", filepath.Join(repository, "dist", name+".tar.gz"))
	tryCommands(user, filepath.Join(user.dir, name, "bin"))
}

// tryGRPC runs the example of package xiogrpc, which the user has had no need of so far.
func tryGRPC(user shell) {
	t := user.t
	if modules := user.run("go", "mod", "edit", "-print"); strings.Contains(modules, "grpc") {
		t.Errorf("a user of the messenger requires gRPC:\n%s", modules)
	}
	program := strings.NewReplacer("package xiogrpc_test", "package main", "func Example(", "func main(").Replace(read(t, "xiogrpc/example_test.go"))
	user.dir = t.TempDir()
	must(t, os.WriteFile(filepath.Join(user.dir, "main.go"), []byte(program), 0o644))
	user.run("go", "mod", "init", "example.com/service")
	user.run("go", "get", module+"@v0.0.1", module+"/xiogrpc@v0.0.1")
	if got := user.run("go", "run", "."); got != "SERVING <nil>\nUnimplemented true" {
		t.Errorf("xiogrpc's example printed %q", got)
	}
}

func tryCommands(s shell, bin string) {
	s.t.Helper()
	result := s.run(filepath.Join(bin, "xio-bench"), "run", "tcp", "--count", "10", "--verify", "--json")
	if !strings.Contains(result, `"ops":10,`) || !strings.Contains(result, `"goxio":"v0.0.1"`) {
		s.t.Errorf("%s/xio-bench printed %s", bin, result)
	}
	if help := s.run(filepath.Join(bin, "xioctl"), "--help"); !strings.Contains(help, "diagram") {
		s.t.Errorf("%s/xioctl printed %s", bin, help)
	}
}
