package units

import (
	"math"
	"testing"
)

func TestFormatBytes(t *testing.T) {
	for n, expected := range map[int64]string{
		0: "0 B", 1023: "1023 B", 1024: "1.0 KiB", 1023 << 10: "1023 KiB", 1<<20 - 1: "1.0 MiB", 1 - 1<<20: "-1.0 MiB",
		1<<30 - 1<<10: "1.0 GiB", 6186598: "5.9 MiB", math.MinInt64: "-8.0 EiB",
	} {
		if got := FormatBytes(n); got != expected {
			t.Errorf("Bytes(%d) = %q, expected %q", n, got, expected)
		}
	}
}

func TestParseBytes(t *testing.T) {
	for text, expected := range map[string]int64{"512m": 512 << 20, "1.5G": 3 << 29, "200 MiB": 200 << 20, "64kb": 64 << 10, "100": 100} {
		if got, err := ParseBytes(text); got != expected || err != nil {
			t.Errorf("ParseBytes(%q) = %d, %v; expected %d", text, got, err, expected)
		}
	}
	for _, text := range []string{"", "much", "-1m", "9999999999t"} {
		if got, err := ParseBytes(text); err == nil {
			t.Errorf("ParseBytes(%q) = %d, expected an error", text, got)
		}
	}
}
