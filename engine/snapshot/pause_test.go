package snapshot

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// drawPauses returns consecutive pauses with log-uniform gaps and durations.
func drawPauses(t *rapid.T) []Pause {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	threadCount := rapid.SampledFrom([]int32{1, 5, 300}).Draw(t, "threadCount")
	drawDuration := func() time.Duration { return time.Duration(1000 * math.Exp(random.Float64()*10)) }
	pauses, now := make([]Pause, rapid.SampledFrom([]int{1, 7, 256, 700, 1500}).Draw(t, "count")), time.Duration(0)
	for i := range pauses {
		pauses[i] = Pause{
			Start: now + drawDuration()*time.Duration(random.IntN(2)), Duration: drawDuration(), CPUTime: UnknownCPUTime,
			Thread: random.Int32N(threadCount), Work: PauseWork(random.IntN(32)),
		}
		now = pauses[i].End()
	}
	return pauses
}

func recordPauses(pauses []Pause, limit int) *PauseLog {
	r := PauseRecorder{Limit: limit}
	r.StartInterval(0, PauseMethodWatchpoint)
	for i, p := range pauses {
		if r.Append(p); i%300 == 0 {
			r.Log()
		}
	}
	return r.Log()
}

func sumPauseTime(pauses []Pause, start, end time.Duration) (total time.Duration) {
	for i := range pauses {
		total += max(0, min(end, pauses[i].End())-max(start, pauses[i].Start))
	}
	return total
}

func TestPauseStatsIncludeEvictedPauses(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		pauses := drawPauses(t)
		log := recordPauses(pauses, 100)
		stats, end := log.ComputeStats(), pauses[len(pauses)-1].End()
		sorted := slices.Clone(pauses)
		slices.SortStableFunc(sorted, func(a, b Pause) int { return cmp.Compare(b.Duration, a.Duration) })
		if expected := (PauseTotals{int64(len(pauses)), sumPauseTime(pauses, 0, end), sorted[0].Duration, sorted[0].Work, 0}); stats.PauseTotals != expected {
			t.Fatalf("totals = %v, expected %v", stats.PauseTotals, expected)
		}
		if !slices.Equal(log.Longest, sorted[:min(len(sorted), LongestPauseCount)]) {
			t.Fatal("Longest differs from the sorted pauses")
		}
		for _, percent := range []int{1, 50, 99, 100} {
			expected := sorted[len(sorted)-(percent*len(sorted)+99)/100].Duration
			if got := stats.ComputePercentile(float64(percent)); math.Abs(float64(got-expected)) > 0.032*float64(expected) {
				t.Fatalf("p%d = %v, expected %v", percent, got, expected)
			}
		}
		if retained := log.Count() - log.FirstIndex(); retained < min(100, log.Count()) || retained > 100+2*pauseChunkSize {
			t.Fatalf("%d pauses are retained with Limit 100", retained)
		}
		index := log.FirstIndex()
		for p := range log.Since(0) {
			if *p != pauses[index] || log.Search(p.Start) != index {
				t.Fatalf("pause %d = %v, expected %v", index, *p, pauses[index])
			}
			index++
		}
	})
}

func TestWorstWindowsMatchExhaustiveSearch(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		pauses := drawPauses(t)
		pauses = pauses[:min(len(pauses), 400)]
		log := recordPauses(pauses, 1)
		for i, size := range PauseWindowSizes {
			var expected time.Duration
			for _, p := range pauses {
				expected = max(expected, sumPauseTime(pauses, p.Start, p.Start+size))
			}
			if got := log.WorstWindows[i]; got.PauseTime != expected || sumPauseTime(pauses, got.End-size, got.End) != expected {
				t.Fatalf("worst window of %v = %v, expected a pause time of %v", size, got, expected)
			}
		}
	})
}

func TestAggregateMatchesLinearScan(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		pauses := drawPauses(t)
		end := pauses[len(pauses)-1].End()
		start := time.Duration(rapid.Int64Range(-1000, int64(end)).Draw(t, "start"))
		width := max(1, end>>rapid.IntRange(0, 24).Draw(t, "zoom"))
		grid := recordPauses(pauses, 0).Aggregate(start, width, 12)
		check := func(cells []PauseTotals, pauses []Pause) {
			for column, cell := range cells {
				from := start + time.Duration(column)*width
				expected := PauseTotals{Total: sumPauseTime(pauses, from, from+width)}
				for _, p := range pauses {
					if p.Start < from+width && p.End() > from {
						if expected.Max = max(expected.Max, p.Duration); p.Start >= from || column == 0 {
							expected.Count++
						}
					}
				}
				if cell.MaxWork = 0; cell != expected {
					t.Fatalf("column %d = %v, expected %v", column, cell, expected)
				}
			}
		}
		check(grid.All, pauses)
		for _, lane := range grid.Lanes {
			check(lane.Cells, slices.DeleteFunc(slices.Clone(pauses), func(p Pause) bool { return p.Thread != lane.Thread }))
		}
	})
}

func TestPublishedLogIsImmutableAndMemoryIsBounded(t *testing.T) {
	t.Parallel()
	const count = 5000 * pauseChunkSize
	r, stack := PauseRecorder{Limit: 1000}, &PauseStack{}
	r.StartInterval(0, PauseMethodWatchpoint)
	var early *PauseLog
	for i := range time.Duration(count) {
		if i == 300 {
			early = r.Log()
		}
		p := Pause{Start: i * time.Millisecond, Duration: 100 * time.Microsecond}
		if i >= count-pauseChunkSize {
			p.Stack = stack
		}
		r.Append(p)
	}
	r.EndInterval(count * time.Millisecond)
	if stats := early.ComputeStats(); stats.Count != 300 || !early.IsActive() || early.At(299).Start != 299*time.Millisecond {
		t.Errorf("the log of 300 pauses changed: %v", stats.PauseTotals)
	}
	log, stackCount := r.Log(), 0
	for p := range log.Since(0) {
		if p.Stack != nil {
			stackCount++
		}
	}
	if len(log.evicted) > maxEvictedSpans || len(r.recent) > 1001 || stackCount != maxChunkStacks {
		t.Errorf("the recorder retains %d spans, %d recent pauses and %d stacks", len(log.evicted), len(r.recent), stackCount)
	}
	for column, cell := range log.Aggregate(0, count*time.Millisecond/10, 10).All {
		if expected := count * 10 * time.Microsecond; (cell.Total - expected).Abs() > expected/100 {
			t.Errorf("column %d has %v of evicted pauses, expected %v", column, cell.Total, expected)
		}
	}
}

func TestMeasuredDurationIncludesDroppedIntervals(t *testing.T) {
	t.Parallel()
	var r PauseRecorder
	if r.Log() != nil {
		t.Error("Log is not nil before the first interval")
	}
	for i := range time.Duration(1000) {
		r.StartInterval(10*i, PauseMethodWatchpoint)
		r.EndInterval(10*i + 3)
	}
	r.StartInterval(10_000, PauseMethodPolling)
	if log := r.Log(); log.SumDuration(10_007) != 3007 || len(log.Intervals) != MaxPauseIntervals || log.Method() != PauseMethodPolling {
		t.Errorf("measured %v in %d intervals by %v", log.SumDuration(10_007), len(log.Intervals), log.Method())
	}
}
