package trace

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"go.uber.org/zap"
)

func FuzzLinesArePrintable(f *testing.F) {
	f.Add("é\r\n\x1b[2J\u009b\u202e\x7f\xc3\ufffd")
	f.Fuzz(func(t *testing.T, text string) {
		var out bytes.Buffer
		log, _ := New(NewLogger(&out, Level))
		log.With(zap.String("name", text)).Trace("step",
			zap.Error(errors.New(text)), zap.Stringer("peer", bytes.NewBufferString(text)), zap.Strings("portals", []string{text}))
		line, safe := strings.TrimSuffix(out.String(), "\n"), Printable(text)
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("%q was logged as %q", text, line)
		}
		if len(safe) < len(text) || Printable(safe) != safe {
			t.Errorf("%q became %q", text, safe)
		}
	})
}
