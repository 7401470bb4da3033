package xio_test

import (
	"log/slog"
	"os"
	"testing"

	"github.com/goxio/goxio/xio"
)

func ExampleNewSlogLogger() {
	handler := slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelInfo})
	endpoint, err := xio.New(xio.Config{Logger: xio.NewSlogLogger(handler)})
	if err != nil {
		panic(err)
	}
	defer endpoint.Close()
	// Output:
}

func TestSlogGetsWhatItsLevelAsksFor(t *testing.T) {
	var log transcript
	var level slog.LevelVar
	level.Set(slog.LevelDebug)
	e := endpoint(t, xio.Config{Name: "node", Logger: xio.NewSlogLogger(slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: &level}))})
	uri := listen(t, e, echoing, loopback)[0]
	s := dial(t, endpoint(t, xio.Config{}), uri)
	if len(log.lines(t, line{"level": "DEBUG", "msg": "listening", "name": "node", "local": uri})) != 1 {
		t.Errorf("no line says that it listens:\n%s", &log)
	}
	traced := func(size int) int {
		wantEcho(t, s, make([]byte, size))
		return len(log.lines(t, line{"level": "DEBUG-4", "msg": "message received", "data_bytes": float64(size)}))
	}
	off := traced(1)
	level.Set(slog.LevelDebug - 4)
	on := traced(2)
	level.Set(slog.LevelError)
	e.SetLogLevel(xio.TraceLevel)
	if forced := traced(3); off != 0 || on != 1 || forced != 1 {
		t.Errorf("a message was traced %d times at debug, %d at trace and %d after SetLogLevel", off, on, forced)
	}
}
