// Package trace is the library's logging: zap, with a level below debug.
//
// A line's message names an event, and its fields carry the ids of everything it
// concerns. No line holds payload bytes, tokens or keys.
package trace

import (
	"fmt"
	"io"
	"os"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Level is the trace level.
const Level = zapcore.DebugLevel - 1

// Version is the version of the log format. Every line has it in the field "xio".
const Version = 1

// EnvVar names the level at which an endpoint with no logger logs to standard error.
const EnvVar = "XIO_LOG"

// FormatEnvVar names the format of that log: json, or text.
const FormatEnvVar = "XIO_LOG_FORMAT"

// ParseLevel understands "trace" and zap's own level names.
func ParseLevel(name string) (zapcore.Level, error) {
	if strings.EqualFold(name, "trace") {
		return Level, nil
	}
	level, err := zapcore.ParseLevel(name)
	if err != nil || name == "" { // which zap takes for info
		return 0, fmt.Errorf("unknown log level %q: use trace, debug, info, warn or error", name)
	}
	return level, nil
}

// LevelName is the inverse of ParseLevel.
func LevelName(level zapcore.Level) string {
	if level == Level {
		return "trace"
	}
	return level.String()
}

// NewLogger returns a logger that writes one JSON object a line.
func NewLogger(w io.Writer, level zapcore.LevelEnabler) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	format.EncodeDuration = zapcore.StringDurationEncoder
	format.EncodeLevel = func(l zapcore.Level, enc zapcore.PrimitiveArrayEncoder) { enc.AppendString(LevelName(l)) }
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(format), zapcore.Lock(zapcore.AddSync(w)), level))
}

func newStderrLogger(level zapcore.Level) (*zap.Logger, error) {
	switch format := os.Getenv(FormatEnvVar); strings.ToLower(format) {
	case "", "json":
		return NewLogger(os.Stderr, level), nil
	case "text":
		return zap.New(newTextCore(os.Stderr, level)), nil
	default:
		return nil, fmt.Errorf("%s: unknown format %q: use json or text", FormatEnvVar, format)
	}
}

// ID formats an id as both ends print it.
func ID(key string, id uint64) zap.Field { return zap.Stringer(key, hexID(id)) }

type hexID uint64

func (id hexID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// Worth reports whether the nth repeat of a failure deserves a line: the 1st, 2nd, 4th, 8th and so on.
func Worth(n uint64) bool { return n&(n-1) == 0 }
