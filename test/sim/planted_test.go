package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Each bug replaces one piece of a copy of the source. BUG stands for "this one is switched on",
// so that one build serves them all.
var plantedBugs = []struct{ name, file, right, wrong string }{
	{"dropped replay", "session/sender.go", "(*l.ring.At(seq)).transfer = transfer{}",
		"m := *l.ring.At(seq); if m.transfer = (transfer{}); BUG && m.exposed && m.Type == wire.TypeSend { l.void(m) }"},
	{"early ack", "session/acks.go", "l.toldComplete = l.complete\n",
		"l.toldComplete = l.complete; if whole := l.complete; BUG { l.complete = l.queue.Last(); defer func() { l.complete = whole }() }\n"},
	{"lost credit", "session/incoming.go", "in.lane.held -= in.cost",
		"in.lane.held -= in.cost; if BUG && in.void { in.lane.used-- }"},
	{"handled on arrival", "session/dispatch.go", "if s.oldest != nil {", "if s.oldest != nil && !BUG {"},
	{"not sent after all", "session/output.go", "m.exposed = true", "m.exposed = !BUG"},
	{"cancel not repeated", "session/sender.go", "s.repeatCancels()", "if !BUG { s.repeatCancels() }"},
	{"chunk unchecked", "nexus/input.go", "in.verify && in.sum != chunk.After", "!BUG && in.verify && in.sum != chunk.After"},
	{"landing leaked", "nexus/input.go", "{ n.in.dropLanding() }", "{ if !BUG { n.in.dropLanding() } }"},
	{"send queue unbounded", "session/calls.go", "l.bytes < s.cfg.SendQueueBytes", "(BUG || l.bytes < s.cfg.SendQueueBytes)"},
}

const plantedSwitch = `
import "os"

func planted(name string) bool { return os.Getenv("PLANTED_BUG") == name }
`

// buildWithBugs returns this package's test binary, built on copies that hold every bug.
func buildWithBugs(t *testing.T) string {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	sources := map[string]string{}
	for _, bug := range plantedBugs {
		if sources[bug.file] == "" {
			source, err := os.ReadFile(filepath.Join(root, bug.file))
			if err != nil {
				t.Fatal(err)
			}
			sources[bug.file] = string(source)
		}
		if n := strings.Count(sources[bug.file], bug.right); n != 1 {
			t.Fatalf("%s has %q %d times: plant %q anew", bug.file, bug.right, n, bug.name)
		}
		wrong := strings.ReplaceAll(bug.wrong, "BUG", fmt.Sprintf("planted(%q)", bug.name))
		sources[bug.file] = strings.Replace(sources[bug.file], bug.right, wrong, 1)
		pkg := filepath.Dir(bug.file)
		sources[pkg+"/planted.go"] = "package " + pkg + plantedSwitch
	}
	dir, copies := t.TempDir(), map[string]string{}
	write := func(name string, data []byte) string {
		path := filepath.Join(dir, strings.ReplaceAll(name, "/", "-"))
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for file, source := range sources {
		copies[filepath.Join(root, file)] = write(file, []byte(source))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": copies})
	if err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(dir, "sim.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", write("overlay.json", overlay), "-o", binary)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building with the bugs: %v\n%s", err, output)
	}
	return binary
}

func TestPlantedBugsAreCaught(t *testing.T) {
	binary := buildWithBugs(t)
	run := func(bug, seeds string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), binary, "-test.run=TestSeeds", "-sim.failures=1", "-sim.seeds="+seeds)
		cmd.Env = append(os.Environ(), "PLANTED_BUG="+bug)
		return cmd.CombinedOutput()
	}
	finding := regexp.MustCompile(`seed (\d+), at .*`)
	for _, bug := range plantedBugs {
		output, _ := run(bug.name, "1-999")
		found := finding.FindSubmatch(output)
		if found == nil {
			t.Errorf("%s: not caught\n%s", bug.name, output)
			continue
		}
		t.Logf("%s: %.140s", bug.name, found[0])
		if output, err := run("", string(found[1])); err != nil {
			t.Errorf("%s: that seed fails without the bug too\n%s", bug.name, output)
		}
	}
}
