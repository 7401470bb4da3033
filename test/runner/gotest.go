package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

type test struct{ pkg, name string }

type outcome struct {
	skipped   bool
	lastWords string // the last that it logged, which for a skip is the reason
}

// An event is a line of go test -json.
type event struct{ Action, Package, Test, Output string }

// goTest prints what go test would: a line for each package, and all output of what failed.
func goTest(out io.Writer, dir string, args []string) (outcomes map[test]outcome, ok bool) {
	command := exec.Command("go", append([]string{"-C", dir, "test", "-json"}, args...)...)
	command.Stderr = os.Stderr
	events, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err == nil {
		outcomes, err = report(out, events)
		_, _ = io.Copy(io.Discard, events) // after an error, lest go test block
		err = errors.Join(err, command.Wait())
	}
	if err != nil {
		fmt.Fprintln(out, "go test:", err)
	}
	return outcomes, err == nil
}

var progress = regexp.MustCompile(`^(=== [A-Z]+ |\s*--- (PASS|SKIP): |PASS\n)`)

func report(out io.Writer, events io.Reader) (map[test]outcome, error) {
	outcomes, said := map[test]outcome{}, map[test][]string{}
	for decoder := json.NewDecoder(events); decoder.More(); {
		var e event
		if err := decoder.Decode(&e); err != nil {
			return outcomes, err
		}
		switch t := (test{e.Package, e.Test}); e.Action {
		case "build-output":
			fmt.Fprint(out, e.Output)
		case "output":
			if !progress.MatchString(e.Output) {
				said[t] = append(said[t], e.Output)
			}
		case "pass", "skip", "fail":
			lines := said[t]
			delete(said, t)
			last := strings.Join(lines[max(0, len(lines)-1):], "")
			if t.name != "" {
				outcomes[t] = outcome{e.Action == "skip", strings.TrimSpace(last)}
			} else if e.Action == "pass" {
				fmt.Fprint(out, last)
			} else {
				printUnfinished(out, said, t.pkg)
			}
			if e.Action == "fail" {
				fmt.Fprint(out, strings.Join(lines, ""))
			}
		}
	}
	return outcomes, nil
}

// printUnfinished shows the tests that were running at a panic or a timeout.
func printUnfinished(out io.Writer, said map[test][]string, pkg string) {
	for t, lines := range said {
		if t.pkg == pkg {
			fmt.Fprintf(out, "--- UNFINISHED: %s\n%s", t.name, strings.Join(lines, ""))
			delete(said, t)
		}
	}
}
