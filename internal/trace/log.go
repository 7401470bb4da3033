package trace

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// A Log is a logger with the ids of one object. Unlike zap's With, deriving one
// encodes nothing, so that every session can afford its own. A nil Log is silent.
type Log struct {
	sink    *sink
	parent  *Log
	fields  []zap.Field
	peer    atomic.Pointer[string]
	verdict atomic.Uint64 // an override's generation, shifted left, and whether it covers this Log
}

// A sink is where a family of Logs writes.
type sink struct {
	*control
	core   zapcore.Core // its level holds unless overridden; nil if silent
	logger *zap.Logger
	forced *zap.Logger // writes at any level
}

// A control is what the Logs of one endpoint share, whatever their sinks.
type control struct {
	audible     atomic.Bool // one of them has a logger, or there has been an override
	override    atomic.Pointer[override]
	generations atomic.Uint64
	history     history
}

// New wraps logger. Without one it follows EnvVar; if that is unset it writes nothing
// until an Override, and then to standard error.
func New(logger *zap.Logger) (*Log, error) {
	silent := false
	if logger == nil {
		name := os.Getenv(EnvVar)
		level, err := ParseLevel(cmp.Or(name, "info"))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", EnvVar, err)
		}
		if logger, err = newStderrLogger(level); err != nil {
			return nil, err
		}
		silent = name == ""
	}
	logger = logger.WithOptions(zap.AddCallerSkip(2)) // write, and the method that calls it
	s := &sink{control: new(control), logger: logger}
	s.forced = logger.WithOptions(zap.WrapCore(func(c zapcore.Core) zapcore.Core { return anyLevel{c} }))
	if !silent {
		s.core = logger.Core()
		s.audible.Store(true)
	}
	return &Log{sink: s, fields: []zap.Field{zap.Int("xio", Version)}}, nil
}

// Under returns a Log like l that shares the override and the history of other.
func (l *Log) Under(other *Log) *Log {
	s := *l.sink
	if s.control = other.sink.control; s.core != nil {
		s.audible.Store(true)
	}
	return &Log{sink: &s, parent: l}
}

// With returns a Log that adds fields to every line. They replace earlier ones of the same key.
func (l *Log) With(fields ...zap.Field) *Log {
	if l == nil {
		return nil
	}
	return &Log{sink: l.sink, parent: l, fields: slices.Clone(fields)}
}

// On reports whether tracing is on. Per-message paths check it before building fields.
func (l *Log) On() bool { return l != nil && l.sink.audible.Load() && l.traces() }

// traces is kept out of On, so that On can be inlined.
//
//go:noinline
func (l *Log) traces() bool { return l.loggerFor(Level) != nil }

// Trace logs a protocol step or a message.
func (l *Log) Trace(event string, fields ...zap.Field) { l.write(Level, event, fields) }

// Debug logs a decision, or a failure that is routine. Lines from this level up also go
// into the history, so they are never free: no message may cause one as a matter of course.
func (l *Log) Debug(event string, fields ...zap.Field) { l.write(zapcore.DebugLevel, event, fields) }

// Info logs a change that an operator may care about.
func (l *Log) Info(event string, fields ...zap.Field) { l.write(zapcore.InfoLevel, event, fields) }

// Warn logs a failure.
func (l *Log) Warn(event string, fields ...zap.Field) { l.write(zapcore.WarnLevel, event, fields) }

// loggerFor returns nil if lines of this level are not written.
func (l *Log) loggerFor(level zapcore.Level) *zap.Logger {
	s := l.sink
	if o := s.override.Load(); o != nil && o.covers(l) {
		if level >= o.level {
			return s.forced
		}
	} else if s.core != nil && s.core.Enabled(level) {
		return s.logger
	}
	return nil
}

func (l *Log) write(level zapcore.Level, event string, own []zap.Field) {
	if l == nil {
		return
	}
	logger := l.loggerFor(level)
	if logger == nil && level == Level {
		return
	}
	fields := append(l.appendIDs(make([]zap.Field, 0, 8+len(own))), own...)
	for i, f := range fields {
		fields[i] = defuse(f)
	}
	if level > Level {
		l.sink.history.add(level, event, l.PeerAddress(), fields)
	}
	if logger == nil {
		return
	}
	if entry := logger.Check(level, event); entry != nil {
		entry.Write(fields...)
	}
}

func (l *Log) appendIDs(all []zap.Field) []zap.Field {
	if l.parent != nil {
		all = l.parent.appendIDs(all)
	}
	for _, f := range l.fields {
		all = append(slices.DeleteFunc(all, func(old zap.Field) bool { return old.Key == f.Key }), f)
	}
	return all
}

// anyLevel passes over the level of the core that it wraps.
type anyLevel struct{ zapcore.Core }

func (anyLevel) Enabled(zapcore.Level) bool { return true }

func (c anyLevel) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Core.Enabled(entry.Level) {
		return c.Core.Check(entry, checked)
	}
	return checked.AddCore(entry, c.Core)
}
