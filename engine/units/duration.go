package units

import "time"

// FormatDuration is [FormatSeconds] for a time.Duration.
func FormatDuration(d time.Duration) string { return FormatSeconds(d.Seconds()) }
