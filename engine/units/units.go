// Package units formats quantities in human-readable form, so that sizes and
// durations are consistent across all screens and reports.
package units

import (
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/dustin/go-humanize"
)

// FormatCount formats n with thousands separators: 1,284.
func FormatCount[T ~int | ~int64](n T) string { return humanize.Comma(int64(n)) }

// FormatQuantity formats n followed by noun, pluralized with "s": 1 page, 2 pages.
func FormatQuantity[T ~int | ~int64](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return FormatCount(n) + " " + noun + "s"
}

// FormatBytes formats n bytes in powers of 1024: 5.9 MiB.
func FormatBytes[T ~int | ~int64](n T) string {
	size, sign := uint64(n), ""
	if n < 0 {
		size, sign = -size, "-"
	}
	text := humanize.IBytes(size)
	if strings.HasPrefix(text, "1024 ") {
		// The value was rounded up to the next unit.
		text = humanize.IBytes(1 << bits.Len64(size))
	}
	return sign + text
}

// FormatSigned formats the delta n using format, with an explicit sign: +1,284.
func FormatSigned(n int64, format func(int64) string) string {
	if n > 0 {
		return "+" + format(n)
	}
	return format(n)
}

// FormatSeconds formats s seconds in a unit selected by magnitude: 1.12 ms.
func FormatSeconds(s float64) string {
	switch size := math.Abs(s); {
	case size == 0:
		return "0 ms"
	case size < 1e-4:
		return fmt.Sprintf("%.1f µs", s*1e6)
	case size < 0.1:
		return fmt.Sprintf("%.2f ms", s*1e3)
	case size < 1:
		return fmt.Sprintf("%.0f ms", s*1e3)
	case size < 600:
		return fmt.Sprintf("%.2f s", s)
	default:
		return fmt.Sprintf("%.0f min", s/60)
	}
}

// FormatPercent formats fraction as a percentage, with one decimal below 10%: 4.1%,
// 78%.
func FormatPercent(fraction float64) string {
	if fraction != 0 && math.Abs(fraction) < 0.0995 {
		return fmt.Sprintf("%.1f%%", fraction*100)
	}
	return fmt.Sprintf("%.0f%%", fraction*100)
}

// ParseBytes parses a size such as 512m, 1.5G or 200 MiB. Every unit is a power of
// 1024, as in Ruby's variables and Docker's limits.
func ParseBytes(text string) (int64, error) {
	size := strings.TrimRight(strings.ToLower(strings.TrimSpace(text)), "ib")
	if strings.ContainsAny(size, "kmgt") {
		size += "ib"
	}
	n, err := humanize.ParseBytes(size)
	if err != nil || n > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size such as 512m or 1.5g", text)
	}
	return int64(n), nil
}
