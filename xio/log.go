package xio

import "go.uber.org/zap/zapcore"

// SetLogLevel overrides the level of Config.Logger, for the endpoint and its messengers.
// Without a logger, lines go to standard error. If peers are given, only lines about them
// are affected: each is a HOST, HOST:PORT or URI, the id of a session or link in hex, or
// a messenger peer's name. Each call replaces the last.
func (e *Endpoint) SetLogLevel(level zapcore.Level, peers ...string) {
	e.parts.Log.Override(level, peers...)
}

// ResetLogLevel undoes SetLogLevel.
func (e *Endpoint) ResetLogLevel() { e.parts.Log.Restore() }
