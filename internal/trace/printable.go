package trace

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Printable escapes all that a terminal or a table would act on, such as control codes,
// tabs, line breaks, marks of direction and broken UTF-8.
func Printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			b.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return b.String()
}

// defuse makes any text in f printable. It may be a peer's, and zap's encoders escape only ASCII controls.
func defuse(f zap.Field) zap.Field {
	switch f.Type {
	case zapcore.StringType:
		f.String = Printable(f.String)
	case zapcore.StringerType, zapcore.ErrorType:
		if text := fmt.Sprint(f.Interface); f.Type == zapcore.StringerType || Printable(text) != text {
			return zap.String(f.Key, Printable(text))
		}
	case zapcore.ArrayMarshalerType:
		f.Interface = printableArray{f.Interface.(zapcore.ArrayMarshaler)}
	}
	return f
}

type printableArray struct{ zapcore.ArrayMarshaler }

func (a printableArray) MarshalLogArray(enc zapcore.ArrayEncoder) error {
	return a.ArrayMarshaler.MarshalLogArray(printableElements{enc})
}

type printableElements struct{ zapcore.ArrayEncoder }

func (e printableElements) AppendString(text string) { e.ArrayEncoder.AppendString(Printable(text)) }
