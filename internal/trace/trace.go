// Package trace is the library's logging: zap, with a level below debug.
//
// A line's message names an event, and its fields carry the ids of everything it
// concerns. No line holds payload bytes, tokens or keys.
package trace

import (
	"fmt"
	"io"
	"os"
	"slices"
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

// ParseLevel understands "trace" and zap's own level names.
func ParseLevel(name string) (zapcore.Level, error) {
	if strings.EqualFold(name, "trace") {
		return Level, nil
	}
	level, err := zapcore.ParseLevel(name)
	if err != nil {
		return 0, fmt.Errorf("unknown log level %q: use trace, debug, info, warn or error", name)
	}
	return level, nil
}

// NewLogger returns a logger that writes one JSON object a line.
func NewLogger(w io.Writer, level zapcore.LevelEnabler) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	format.EncodeDuration = zapcore.StringDurationEncoder
	format.EncodeLevel = func(l zapcore.Level, enc zapcore.PrimitiveArrayEncoder) {
		if l == Level {
			enc.AppendString("trace")
		} else {
			zapcore.LowercaseLevelEncoder(l, enc)
		}
	}
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(format), zapcore.Lock(zapcore.AddSync(w)), level))
}

// A Log is a logger with the ids of one object. Unlike zap's With, deriving one
// encodes nothing, so that every session can afford its own. A nil Log is silent.
type Log struct {
	logger *zap.Logger
	core   zapcore.Core
	fields []zap.Field
}

// New wraps logger. Without one it follows EnvVar, and is silent if that is unset.
func New(logger *zap.Logger) (*Log, error) {
	if logger == nil {
		name := os.Getenv(EnvVar)
		if name == "" {
			return nil, nil
		}
		level, err := ParseLevel(name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", EnvVar, err)
		}
		logger = NewLogger(os.Stderr, level)
	}
	logger = logger.WithOptions(zap.AddCallerSkip(2)) // write, and the method that calls it
	return &Log{logger: logger, core: logger.Core(), fields: []zap.Field{zap.Int("xio", Version)}}, nil
}

// With returns a Log that adds fields to every line. They replace earlier ones of the same key.
func (l *Log) With(fields ...zap.Field) *Log {
	if l == nil {
		return nil
	}
	kept := slices.DeleteFunc(slices.Clone(l.fields), func(old zap.Field) bool {
		return slices.ContainsFunc(fields, func(f zap.Field) bool { return f.Key == old.Key })
	})
	return &Log{logger: l.logger, core: l.core, fields: append(kept, fields...)}
}

// On reports whether tracing is on. Per-message paths check it before building fields.
func (l *Log) On() bool { return l != nil && l.core.Enabled(Level) }

// Trace logs a protocol step or a message.
func (l *Log) Trace(event string, fields ...zap.Field) { l.write(Level, event, fields) }

// Debug logs a decision, or a failure that is routine.
func (l *Log) Debug(event string, fields ...zap.Field) { l.write(zapcore.DebugLevel, event, fields) }

// Info logs a change that an operator may care about.
func (l *Log) Info(event string, fields ...zap.Field) { l.write(zapcore.InfoLevel, event, fields) }

// Warn logs a failure.
func (l *Log) Warn(event string, fields ...zap.Field) { l.write(zapcore.WarnLevel, event, fields) }

func (l *Log) write(level zapcore.Level, event string, fields []zap.Field) {
	if l == nil {
		return
	}
	if entry := l.logger.Check(level, event); entry != nil {
		entry.Write(slices.Concat(l.fields, fields)...)
	}
}

// ID formats an id as both ends print it.
func ID(key string, id uint64) zap.Field { return zap.Stringer(key, hexID(id)) }

type hexID uint64

func (id hexID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// Worth reports whether the nth repeat of a failure deserves a line: the 1st, 2nd, 4th, 8th and so on.
func Worth(n uint64) bool { return n&(n-1) == 0 }
