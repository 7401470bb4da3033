package compat

import (
	"errors"
	"strings"
	"testing"

	"github.com/goxio/goxio/xio"
)

// The recorded peer has no streams. It must see no frame of one, or the replay fails.
func checkNoStreams(t *testing.T, s *xio.Session) {
	_, err := s.OpenStream(t.Context(), nil)
	if !errors.Is(err, xio.ErrNotSent) || !errors.Is(err, xio.ErrMissingFeatures) || !strings.Contains(err.Error(), "has no streams") {
		t.Errorf("opening a stream to a peer without them gave %v", err)
	}
}
