package main

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/goxio/goxio/internal/testca"
)

func read(name string) string { return string(must(os.ReadFile(name))) }

var page = read("../../docs/guide.md")

func TestThePageHasThisCode(t *testing.T) {
	const grpcExample = "../../xiogrpc/example_guide_test.go" // gRPC is in a module of its own
	code := read(grpcExample)
	for _, name := range must(filepath.Glob("*.go")) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		text := read(name)
		code += text
		for _, function := range regexp.MustCompile(`(?ms)^func .*?^}\n`).FindAllString(text, -1) {
			if !strings.HasPrefix(function, "func main(") && !strings.Contains(page, function) {
				t.Errorf("the page lacks this, from %s:\n%s", name, function)
			}
		}
	}
	for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(page, -1) {
		if !strings.Contains(code, block[1]) {
			t.Errorf("no file has this:\n%s", block[1])
		}
	}
}

// divert sends a standard file elsewhere until the test ends, and returns a way to read it.
func divert(t *testing.T, standard **os.File) func() string {
	old, file := *standard, must(os.CreateTemp(t.TempDir(), ""))
	*standard = file
	t.Cleanup(func() {
		*standard = old
		file.Close()
	})
	return func() string { return read(file.Name()) }
}

func writeCertificates(t *testing.T) (dir string) {
	dir, authority := t.TempDir(), testca.New(t)
	write := func(name, kind string, der []byte) {
		check(os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	}
	for _, name := range []string{"store", "client"} {
		cfg := authority.Config(name)
		own := cfg.Certificates[0]
		write(name+".pem", "CERTIFICATE", own.Leaf.Raw)
		write(name+".key", "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(own.PrivateKey)))
		write("ca.pem", "CERTIFICATE", must(own.Leaf.Verify(x509.VerifyOptions{Roots: cfg.RootCAs}))[0][1].Raw)
	}
	return dir
}

func TestEachStepPrintsWhatThePageSays(t *testing.T) {
	*certs = writeCertificates(t)
	for name, step := range steps {
		t.Run(name, func(t *testing.T) {
			said := regexp.MustCompile(`go run ./examples/guide .*\b` + name + `\b.*\n((?:[^$` + "`" + `].*\n)+)`).FindStringSubmatch(page)
			if said == nil {
				t.Fatal("the page does not run it")
			}
			printed := divert(t, &os.Stdout)
			if name == "stall" {
				checkStall(t)
			} else {
				step(t.Context())
			}
			if got := printed(); got != said[1] {
				t.Errorf("it printed\n%sand the page has\n%s", got, said[1])
			}
		})
	}
}

// checkStall runs that step on virtual time, and compares its log with the page's summary.
func checkStall(t *testing.T) {
	t.Setenv("XIO_LOG", "warn")
	t.Setenv("XIO_LOG_FORMAT", "json")
	logged, waits := divert(t, &os.Stderr), 0
	synctest.Test(t, func(t *testing.T) { stall(t.Context()) })
	for text := range strings.Lines(logged()) {
		var line struct{ Msg, For, Setting string }
		if check(json.Unmarshal([]byte(text), &line)); line.Msg != "still waiting" {
			continue
		}
		waits++
		if want := fmt.Sprintf("for %s, and the logs show no end to it; see %s\n", line.For, line.Setting); !strings.Contains(page, want) {
			t.Errorf("the page lacks the wait %q", want)
		}
	}
	if want := strings.Count(page, "  longest wait "); waits != want {
		t.Errorf("%d waits were logged, and the page shows %d", waits, want)
	}
}
