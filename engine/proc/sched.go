package proc

import (
	"bytes"
	"strconv"
	"time"
)

// ParseSched parses text, the contents of /proc/PID/sched. It returns the thread's
// context switch count, and se.exec_start: the time of the scheduler's last
// accounting update, made at a context switch or while the thread ran. execStart is
// on the scheduler clock of the thread's CPU.
func ParseSched(text []byte) (switchCount int64, execStart time.Duration) {
	parseField := func(key string) int64 {
		_, rest, _ := bytes.Cut(text, []byte("\n"+key+" "))
		line, _, _ := bytes.Cut(rest, []byte("\n"))
		// Time values are in milliseconds, with six decimal places.
		n, _ := strconv.ParseInt(string(bytes.Replace(bytes.TrimLeft(line, " :"), []byte("."), nil, 1)), 10, 64)
		return n
	}
	return parseField("nr_switches"), time.Duration(parseField("se.exec_start"))
}
