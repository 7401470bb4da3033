// Runner runs a module's tests so that none is left out unnoticed:
//
//	go run ./test/runner MODULE_DIRECTORY [PACKAGE...]
//
// It runs them with the race detector. A test that skips and gives the race detector as its
// reason is then run without. Any other skip is a failure, unless expected.go allows it.
package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: runner MODULE_DIRECTORY [PACKAGE...]")
		os.Exit(2)
	}
	packages := os.Args[2:]
	if len(packages) == 0 {
		packages = []string{"./..."}
	}
	if !run(os.Stdout, os.Args[1], packages) {
		os.Exit(1)
	}
}

func run(out io.Writer, dir string, packages []string) (ok bool) {
	outcomes, ok := goTest(out, dir, append([]string{"-race"}, packages...))
	again := map[string][]string{} // tests, by package
	for t, o := range outcomes {
		if o.skipped && strings.Contains(o.lastWords, "race detector") {
			again[t.pkg] = append(again[t.pkg], t.name)
		}
	}
	for _, pkg := range slices.Sorted(maps.Keys(again)) {
		slices.Sort(again[pkg])
		fmt.Fprintln(out, "without the race detector:", strings.Join(again[pkg], " "))
		plain, passed := goTest(out, dir, []string{"-race=false", "-run", pattern(again[pkg]), pkg})
		maps.Copy(outcomes, plain) // one that did not run stays skipped
		ok = ok && passed
	}
	var unexpected []string
	for t, o := range outcomes {
		if o.skipped && !isExpected(t, o.lastWords) {
			unexpected = append(unexpected, fmt.Sprintf("FAIL\t%s: %s was skipped: %s\n", t.pkg, t.name, o.lastWords))
		}
	}
	if slices.Sort(unexpected); len(unexpected) > 0 {
		fmt.Fprintln(out, strings.Join(unexpected, "")+"Make these tests run, or say in test/runner/expected.go why they need not.")
	}
	return ok && len(unexpected) == 0
}

// pattern matches these tests and no others.
func pattern(names []string) string {
	var alternatives []string
	for _, name := range names {
		alternatives = append(alternatives, "^"+strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^")+"$")
	}
	return strings.Join(alternatives, "|")
}
