package inspect

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Size formats a number of bytes.
func Size[T int64 | uint64 | float64](bytes T) string {
	n, unit := float64(bytes), 0
	for ; n >= 1024 && unit < 4; n /= 1024 {
		unit++
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + [...]string{"B", "KiB", "MiB", "GiB", "TiB"}[unit]
}

// Span formats a duration to about three digits.
func Span(d time.Duration) string {
	step := time.Duration(1)
	for d/step >= 1000 && step < time.Second {
		step *= 10
	}
	return d.Round(step).String()
}

func (t Throttle) String() string {
	messages, bytes := strconv.FormatInt(t.Messages, 10), Size(t.Bytes)
	if t.MaxMessages > 0 {
		messages += fmt.Sprint(" of ", t.MaxMessages)
	}
	if t.MaxBytes > 0 {
		bytes += " of " + Size(t.MaxBytes)
	}
	return messages + " messages, " + bytes
}
