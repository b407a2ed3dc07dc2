package options

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The suffixes of an interval, in lower case. Single-letter suffixes have
// async-profiler's multipliers, so 10m is 10 ms.
var (
	timeUnits = map[string]float64{
		"": 1, "n": 1, "ns": 1, "k": 1e3, "u": 1e3, "us": 1e3, "µs": 1e3, "m": 1e6, "ms": 1e6, "g": 1e9, "s": 1e9,
	}
	sizeUnits = map[string]float64{
		"": 1, "b": 1, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
	}
)

var quantityPattern = regexp.MustCompile(`^(?:(0x[0-9a-f]+)|(\d+\.?\d*|\.\d+)) ?(\D*)$`)

// parseInterval parses s as nanoseconds or, if inBytes is true, as bytes.
func parseInterval(s string, inBytes bool) (int64, error) {
	units, message := timeUnits, "expected a time such as 10ms, 1.5ms or 250us"
	if inBytes {
		units, message = sizeUnits, "expected a size such as 4096, 500k or 2MiB"
	}
	parts := quantityPattern.FindStringSubmatch(strings.ToLower(s))
	if parts == nil {
		return 0, errors.New(message)
	}
	number := parts[2]
	if hex := parts[1]; hex != "" {
		number = hex + "p0" // ParseFloat accepts hexadecimal only with an exponent
	}
	n, err := strconv.ParseFloat(number, 64)
	n = math.Round(n * units[parts[3]])
	if err != nil || n < 1 || n >= math.MaxInt64 {
		return 0, errors.New(message)
	}
	return int64(n), nil
}

// parseDuration parses s as seconds or in time.ParseDuration format.
func parseDuration(s string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		s += "s"
	}
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return 0, errors.New("expected seconds above 0, or a time such as 500ms or 2m")
	}
	return d, nil
}

// parseInt parses s as an integer in [minValue, math.MaxInt32].
func parseInt(s string, minValue int) (int, error) {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil || int(n) < minValue {
		return 0, fmt.Errorf("expected a whole number from %d to %d", minValue, math.MaxInt32)
	}
	return int(n), nil
}

func parsePixels(s string) (float64, error) {
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || !(n >= 0) || math.IsInf(n, 0) {
		return 0, errors.New("expected a number of pixels, 0 or more")
	}
	return n, nil
}
