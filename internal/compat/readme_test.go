package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// TestReadmeProgram builds it as a user would, in a module of its own.
func TestReadmeProgram(t *testing.T) {
	root, err := filepath.Abs("../..")
	must(t, err)
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(root, name))
		must(t, err)
		return string(text)
	}
	program := regexp.MustCompile("(?s)```go\n(package main\n.*?)```").FindStringSubmatch(read("README.md"))
	if program == nil {
		t.Fatal("the README has no program")
	}
	const module = "github.com/goxio/goxio"
	dir := t.TempDir()
	for name, text := range map[string]string{
		"main.go": program[1],
		"go.sum":  read("go.sum"),
		"go.mod": strings.Replace(read("go.mod"), module, "example.com/user", 1) +
			"\nrequire " + module + " v0.0.0\nreplace " + module + " => " + root + "\n",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	goTool := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off", "GOWORK=off")
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	if got := goTool("run", "."); got != "hello, client.7\n" {
		t.Errorf("the program printed %q", got)
	}

	// The libraries of the commands and of the metrics stay out of users' programs.
	allowed := regexp.MustCompile(`^(example.com/user|` + module + `|go.uber.org/(zap|multierr)|github.com/hashicorp/go-msgpack/v2|golang.org/x/sys)$`)
	for used := range strings.FieldsSeq(goTool("list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".")) {
		if !allowed.MatchString(used) {
			t.Errorf("the program compiles in %s", used)
		}
	}
}
