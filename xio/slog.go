package xio

import (
	"log/slog"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
)

// NewSlogLogger returns a logger for Config.Logger that hands every line to h. Levels keep
// their names, and TraceLevel becomes slog.LevelDebug-4.
func NewSlogLogger(h slog.Handler) *zap.Logger { return trace.NewSlogLogger(h) }
