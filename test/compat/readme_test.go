package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	module       = "github.com/goxio/goxio"
	readmeOutput = "hello, client.7"
)

func root(t *testing.T) string {
	dir, err := filepath.Abs("../..")
	must(t, err)
	return dir
}

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(root(t), name))
	must(t, err)
	return string(text)
}

func readmeProgram(t *testing.T) string {
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, "README.md"), -1)
	if len(blocks) != 1 {
		t.Fatalf("the README has %d blocks of Go, and this test compiles one", len(blocks))
	}
	return blocks[0][1]
}

// TestReadmeProgram builds it as a user would, in a module of its own.
func TestReadmeProgram(t *testing.T) {
	user := shell{t, t.TempDir(), []string{"CGO_ENABLED=0", "GOPROXY=off", "GOWORK=off"}}
	for name, text := range map[string]string{
		"main.go": readmeProgram(t),
		"go.sum":  read(t, "go.sum"),
		"go.mod": strings.Replace(read(t, "go.mod"), module, "example.com/user", 1) +
			"\nrequire " + module + " v0.0.0\nreplace " + module + " => " + root(t) + "\n",
	} {
		must(t, os.WriteFile(filepath.Join(user.dir, name), []byte(text), 0o644))
	}
	if got := user.run("go", "run", "."); got != readmeOutput {
		t.Errorf("the program printed %q", got)
	}

	// The libraries of the commands and of the metrics stay out of users' programs.
	allowed := regexp.MustCompile(`^(example.com/user|` + module + `|go.uber.org/(zap|multierr)|github.com/hashicorp/go-msgpack/v2|golang.org/x/sys|` +
		`github.com/klauspost/compress|github.com/pierrec/lz4/v4)$`)
	for used := range strings.FieldsSeq(user.run("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".")) {
		if !allowed.MatchString(used) {
			t.Errorf("the program compiles in %s", used)
		}
	}
}
