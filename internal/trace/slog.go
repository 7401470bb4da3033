package trace

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// slogStep is how far apart the levels of package slog are. Those of zap are 1 apart, and both have info at 0.
const slogStep = slog.LevelWarn - slog.LevelInfo

// NewSlogLogger returns a logger that hands its lines to h.
func NewSlogLogger(h slog.Handler) *zap.Logger { return zap.New(slogCore{h}) }

type slogCore struct{ handler slog.Handler }

func (c slogCore) Enabled(level zapcore.Level) bool {
	return c.handler.Enabled(context.Background(), slog.Level(level)*slogStep)
}

func (c slogCore) With(fields []zapcore.Field) zapcore.Core {
	return slogCore{c.handler.WithAttrs(attrs(fields))}
}

func (c slogCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return addIfEnabled(c, entry, checked)
}

func (c slogCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	record := slog.NewRecord(entry.Time, slog.Level(entry.Level)*slogStep, entry.Message, entry.Caller.PC)
	record.AddAttrs(attrs(fields)...)
	return c.handler.Handle(context.Background(), record)
}

func (slogCore) Sync() error { return nil }

func addIfEnabled(c zapcore.Core, entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

// attrs keeps the fields' order, and the types of their values.
func attrs(fields []zapcore.Field) []slog.Attr {
	all, values := make([]slog.Attr, 0, len(fields)), zapcore.NewMapObjectEncoder()
	for _, f := range fields {
		f.AddTo(values)
		for _, key := range slices.Sorted(maps.Keys(values.Fields)) { // an error may add two, and a nil one none
			all = append(all, slog.Any(key, values.Fields[key]))
		}
		clear(values.Fields)
	}
	return all
}
