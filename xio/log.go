package xio

import (
	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/internal/trace"
)

func init() {
	trace.Of = func(e any) *trace.Log { return e.(*Endpoint).log }
}

// SetLogLevel overrides the level of Config.Logger, for the endpoint and its messengers.
// Without a logger, lines go to standard error. If peers are given, only lines about them
// are affected: each is a HOST, HOST:PORT or URI, the id of a session or link in hex, or
// a messenger peer's name. Each call replaces the last.
func (e *Endpoint) SetLogLevel(level zapcore.Level, peers ...string) { e.log.Override(level, peers...) }

// ResetLogLevel undoes SetLogLevel.
func (e *Endpoint) ResetLogLevel() { e.log.Restore() }
