package monitor

import (
	"fmt"
	"strconv"
	"strings"

	"gcview/engine/units"
)

// A Threshold is an RSS above which a process is dumped. At most one field is nonzero.
type Threshold struct {
	Bytes int64
	// LimitFraction is a fraction of the memory limit of the process's cgroup. It also
	// applies to the usage of the whole cgroup; see cgroupTrigger.
	LimitFraction float64
}

// ParseThreshold parses a size such as 800m, or a percentage such as 70%.
func ParseThreshold(text string) (Threshold, error) {
	if number, isPercentage := strings.CutSuffix(text, "%"); isPercentage {
		if percent, err := strconv.ParseFloat(number, 64); err == nil && percent/100 > 0 && percent < 100 {
			return Threshold{LimitFraction: percent / 100}, nil
		}
		return Threshold{}, fmt.Errorf("%q is not a percentage above 0 and below 100", text)
	}
	// A small number is probably a percentage or megabytes without its unit.
	const minBytes = 1 << 20
	if size, err := units.ParseBytes(text); err == nil && size >= minBytes {
		return Threshold{Bytes: size}, nil
	}
	return Threshold{}, fmt.Errorf("%q is neither a size of at least 1m, such as 800m, nor a percentage such as 70%%", text)
}

// computeBytes returns the threshold for a process whose memory is limited to limitBytes.
func (t Threshold) computeBytes(limitBytes int64) int64 {
	return t.Bytes + int64(t.LimitFraction*float64(limitBytes))
}
