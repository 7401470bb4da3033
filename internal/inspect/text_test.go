package inspect

import (
	"testing"
	"time"
)

func TestFormats(t *testing.T) {
	for want, got := range map[string]string{
		"1023B": Size[int64](1023), "1.5KiB": Size[int64](1536), "4GiB": Size[int64](4 << 30),
		"12.3µs": Span(12345), "1.23s": Span(1234567 * time.Microsecond), "1h0m1s": Span(time.Hour + 1234*time.Millisecond),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
