package trace

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
)

// logged returns what an endpoint with no logger writes to standard error.
func logged(t *testing.T, format string, write func(*Log)) (string, error) {
	t.Setenv(EnvVar, "trace")
	t.Setenv(FormatEnvVar, format)
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stderr := os.Stderr
	os.Stderr = file
	log, err := New(nil)
	if os.Stderr = stderr; err != nil {
		return "", err
	}
	write(log.With(ID("endpoint", 0xe1e2e3e4e5e6e7e8), zap.String("name", "a name that is long")))
	text, err := os.ReadFile(file.Name())
	return string(text), err
}

func TestTextHasColumns(t *testing.T) {
	text, err := logged(t, "Text", func(l *Log) {
		l.Debug("bare")
		l = l.With(ID("session", 0xa1a2a3a4a5a6a7a8), ID("nexus", 0xb1b2b3b4b5b6b7b8))
		l.Trace("wait over", zap.String("for", "peer's window"), zap.Duration("waited", 1500*time.Millisecond), zap.Uint64s("seen", []uint64{1, 2}))
		l.Warn("link lost", zap.Error(errors.New("\x1b[2J\nsaid \"no\"")), zap.String("reason", ""))
	})
	want := `T debug a name that  e1e2e3e4 -        bare
T trace a name that  e1e2e3e4 a1a2a3a4 wait over              for="peer's window" waited=1.5s seen="[1 2]" nexus=b1b2b3b4
T warn  a name that  e1e2e3e4 a1a2a3a4 link lost              error="\x1b[2J\nsaid \"no\"" reason="" nexus=b1b2b3b4
`
	if got := regexp.MustCompile(`(?m)^[-\d]{10} [:\d]{8}\.\d{6}`).ReplaceAllString(text, "T"); err != nil || got != want {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestJSONIsTheDefaultFormat(t *testing.T) {
	for _, format := range []string{"", "json"} {
		if text, err := logged(t, format, func(l *Log) { l.Info("x") }); err != nil || !strings.HasPrefix(text, `{"level":"info"`) {
			t.Errorf("%q gives %q, %v", format, text, err)
		}
	}
	if _, err := logged(t, "xml", nil); err == nil || !strings.Contains(err.Error(), `XIO_LOG_FORMAT: unknown format "xml"`) {
		t.Errorf("got %v", err)
	}
}

func TestColourChangesNoText(t *testing.T) {
	line := Line{Level: 1, Event: "link lost", Fields: []Field{{"session", "1"}, {"handle", "2"}, {"error", "x"}}}
	coloured := line.Text(true)
	if !strings.Contains(coloured, "\x1b[1;33mwarn") || regexp.MustCompile("\x1b\\[[0-9;]+m").ReplaceAllString(coloured, "") != line.Text(false) {
		t.Errorf("got %q", coloured)
	}
	device, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	t.Setenv("TERM", "xterm")
	for setting, want := range map[string]bool{"": true, "1": false} {
		if t.Setenv("NO_COLOR", setting); WantsColour(device) != want {
			t.Errorf("with NO_COLOR=%s, a device gets colour: %v", setting, !want)
		}
	}
}

func TestTraceThatSlogDoesNotWantIsFree(t *testing.T) {
	log, _ := New(NewSlogLogger(slog.NewJSONHandler(io.Discard, nil)))
	if allocs := testing.AllocsPerRun(100, func() { log.Trace("step") }); allocs != 0 || log.On() {
		t.Errorf("%v allocations, and On is %v", allocs, log.On())
	}
}
