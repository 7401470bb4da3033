package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const sizeUnits = "KMG"

// parseScaled reads a number such as 64, 1.5M or 1e6. K, M and G are powers of base, and Ki, Mi and Gi of 1024.
func parseScaled(text string, base float64) (n float64, ok bool) {
	digits, scale := strings.ToUpper(strings.TrimSpace(text)), 1.0
	for i, unit := range sizeUnits {
		if rest, found := strings.CutSuffix(digits, string(unit)); found {
			digits, scale = rest, math.Pow(base, float64(i+1))
			break
		}
		if rest, found := strings.CutSuffix(digits, string(unit)+"I"); found {
			digits, scale = rest, math.Pow(1024, float64(i+1))
			break
		}
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if scale > 1 && base == 1024 {
		return math.Round(n * scale), err == nil // 0.1M means the nearest byte
	}
	return n * scale, err == nil
}

// whole allows for the last digit of a product such as 1.1 times 1000.
func whole(n float64) (int64, bool) {
	rounded := math.Round(n)
	return int64(rounded), n >= 0 && n < math.MaxInt64 && math.Abs(n-rounded) <= n*1e-15
}

// A byteSize reads as 64, 4KiB or 1.5M. Every unit is a power of 1024.
type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	n, ok := parseScaled(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(string(text))), "B"), 1024)
	size, isWhole := whole(n)
	if !ok || !isWhole {
		return fmt.Errorf("%q is not a size such as 64, 4KiB or 1.5M", text)
	}
	*s = byteSize(size)
	return nil
}

func (s byteSize) String() string {
	for i := len(sizeUnits); i > 0; i-- {
		if unit := byteSize(1) << (10 * i); s >= unit && s%(unit/4) == 0 {
			return fmt.Sprintf("%v %ciB", float64(s)/float64(unit), sizeUnits[i-1])
		}
	}
	return fmt.Sprintf("%d B", int64(s))
}

// A count reads as 500, 10k or 1.5M. Its units are powers of 1000.
type count uint64

func (c *count) UnmarshalText(text []byte) error {
	if exact, err := strconv.ParseUint(string(text), 0, 64); err == nil {
		*c = count(exact)
		return nil
	}
	n, ok := parseScaled(string(text), 1000)
	value, isWhole := whole(n)
	if !ok || !isWhole {
		return fmt.Errorf("%q is not a whole number such as 500, 10k or 1.5M", text)
	}
	*c = count(value)
	return nil
}

func (c count) int() int { return int(min(c, math.MaxInt)) }

// A rate is a count that need not be whole, and may end in /s.
type rate float64

func (r *rate) UnmarshalText(text []byte) error {
	n, ok := parseScaled(strings.TrimSuffix(string(text), "/s"), 1000)
	if !ok {
		return fmt.Errorf("%q is not a rate such as 500, 1k or 2.5M", text)
	}
	*r = rate(n)
	return nil
}

// A sweep is a list of values, each a byteSize or a range LOW..HIGH that doubles.
type sweep []int64

func (s *sweep) UnmarshalText(text []byte) error {
	*s = nil
	for item := range strings.SplitSeq(string(text), ",") {
		first, last, isRange := strings.Cut(item, "..")
		if !isRange {
			last = first
		}
		var low, high byteSize
		if low.UnmarshalText([]byte(first)) != nil || high.UnmarshalText([]byte(last)) != nil {
			return fmt.Errorf("%q is not a number such as 64, 4KiB or 1.5M, or a range such as 64..1M", item)
		}
		if low > high {
			return fmt.Errorf("the range %q runs backwards", item)
		}
		for n := low; ; n = max(2*n, 1) {
			*s = append(*s, int64(n))
			if n == high || n > high/2 {
				break
			}
		}
	}
	return nil
}
