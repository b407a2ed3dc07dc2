package units

import (
	"fmt"
	"math"
)

// FormatByteRate formats bytesPerSecond per second, minute or hour: the shortest of them
// in which it is at least 1 MiB, or else per hour.
func FormatByteRate(bytesPerSecond float64) string {
	const mebibyte = 1 << 20
	switch size := math.Abs(bytesPerSecond); {
	case size >= mebibyte:
		return FormatBytes(int64(bytesPerSecond)) + "/s"
	case size*60 >= mebibyte:
		return FormatBytes(int64(bytesPerSecond*60)) + "/min"
	default:
		return FormatBytes(int64(bytesPerSecond*3600)) + "/h"
	}
}

// FormatInterval formats a wall-clock interval of seconds coarsely: 2.5 s, 45 s, 12 min,
// 3.5 h, 4.0 days.
func FormatInterval(seconds float64) string {
	const minute, hour, day = 60, 3600, 86400
	switch {
	case seconds < 10:
		return fmt.Sprintf("%.1f s", seconds)
	case seconds < 2*minute:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 2*hour:
		return fmt.Sprintf("%.0f min", seconds/minute)
	case seconds < 2*day:
		return fmt.Sprintf("%.1f h", seconds/hour)
	default:
		return fmt.Sprintf("%.1f days", seconds/day)
	}
}
