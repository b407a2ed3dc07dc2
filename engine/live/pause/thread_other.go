//go:build !linux

package pause

import "time"

func lockLowLatencyThread() {}

func sleepPrecisely(d time.Duration) { time.Sleep(d) }
