package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		body string
		ok   bool
		says string
	}{
		"a pass":                    {`t.Log("quiet")`, true, "ok  \tsample"},
		"a failure":                 {`t.Error("wrong")`, false, "wrong"},
		"a crash":                   {`go panic("boom"); select {}`, false, "boom"},
		"no build":                  {`nonsense`, false, "nonsense"},
		"a skip":                    {`t.Run("x", func(t *testing.T) { t.Skip("lazy") })`, false, "TestIt/x was skipped: it_test.go:1: lazy"},
		"an expected skip":          {`t.Skip("this host has RDMA")`, true, "ok"},
		"another test's excuse":     {`t.Skip("needs Soft-RoCE")`, false, "was skipped"},
		"a pass without races":      {`t.Run("a (b)", func(t *testing.T) { if raced { t.Skip("the race detector") } })`, true, "without the race detector: TestIt/a_(b)"},
		"a failure without races":   {`if raced { t.Skip("the race detector") }; t.Error("allocates")`, false, "allocates"},
		"a skip with races and not": {`t.Skip("the race detector")`, false, "was skipped"},
	} {
		dir := t.TempDir()
		for file, text := range map[string]string{
			"go.mod":     "module sample\ngo 1.26\n",
			"on.go":      "//go:build race\n\npackage sample; const raced = true",
			"off.go":     "//go:build !race\n\npackage sample; const raced = false",
			"it_test.go": `package sample; import "testing"; func TestIt(t *testing.T) { ` + c.body + ` }`,
		} {
			if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		var out strings.Builder
		if ok := run(&out, dir, []string{"./..."}); ok != c.ok || !strings.Contains(out.String(), c.says) || strings.Contains(out.String(), "quiet") {
			t.Errorf("%s: the verdict is %v, after\n%s", name, ok, &out)
		}
	}
}
