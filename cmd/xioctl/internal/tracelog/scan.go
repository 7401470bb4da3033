package tracelog

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/goxio/goxio/internal/trace"
)

// maxLine is far more than any line of the library's. Longer ones are passed over.
const maxLine = 256 << 10

// Scan calls found for each of the library's lines in r, and skips all else. It returns how
// many lines looked like the library's and could not be read.
func Scan(r io.Reader, found func(trace.Line)) (damaged int, err error) {
	reader := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxLine)
	for err == nil {
		var raw []byte
		if raw, err = reader.ReadSlice('\n'); errors.Is(err, bufio.ErrBufferFull) {
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = reader.ReadSlice('\n')
			}
			continue
		}
		text := string(raw)
		lines := Parse(text)
		for _, line := range lines {
			found(line)
		}
		if strings.Count(text, `"xio":`)+strings.Count(text, `"xio\":`) > len(lines) {
			damaged++
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return damaged, err
}
