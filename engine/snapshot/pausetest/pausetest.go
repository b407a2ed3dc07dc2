// Package pausetest generates pauses for tests and benchmarks.
package pausetest

import (
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"gcview/engine/snapshot"
)

// A Generator produces the pauses of a multi-threaded server. Gaps are exponentially
// distributed and durations log-normally.
type Generator struct {
	snapshot.PauseRecorder
	// Now is the end of the last pause, and GC its collection.
	Now time.Duration
	GC  int64

	random                  *rand.Rand
	meanGap, medianDuration time.Duration
	pausesPerGC             int64
	thread                  int32
}

// NewGenerator returns a generator of about rate pauses and 5 collections a second.
// Its measurement starts at time 0.
func NewGenerator(seed uint64, rate int, method snapshot.PauseMethod) *Generator {
	period := time.Second / time.Duration(rate)
	g := &Generator{random: rand.New(rand.NewPCG(seed, 0)), meanGap: period * 9 / 10, medianDuration: period / 20, pausesPerGC: int64(rate/5 + 2)}
	g.StartInterval(0, method)
	return g
}

// AppendPauses appends count pauses.
func (g *Generator) AppendPauses(count int) {
	const firstThread, threadCount, frameCount, stackDepth = 4243, 5, 500, 40
	for range count {
		if g.thread == 0 || g.random.Int64N(g.pausesPerGC) < 10 {
			g.thread = firstThread + g.random.Int32N(threadCount)
		}
		p := snapshot.Pause{
			Start:    g.Now + time.Duration(g.random.ExpFloat64()*float64(g.meanGap)),
			Duration: time.Duration(math.Exp(g.random.NormFloat64()/2) * float64(g.medianDuration)),
			Thread:   g.thread, Reason: snapshot.ByNewobj, Work: snapshot.PauseSweep,
		}
		if g.Count()%g.pausesPerGC == 0 {
			g.GC++
			p.Duration += 2*time.Millisecond + time.Duration(g.random.Int64N(int64(6*time.Millisecond)))
			p.Work, p.Stack = snapshot.PauseStart|snapshot.PauseMark|snapshot.PauseFinish|snapshot.PauseSweep, &snapshot.PauseStack{}
			for range stackDepth {
				number := strconv.Itoa(g.random.IntN(frameCount))
				p.Stack.Frames = append(p.Stack.Frames, "Model"+number+"#call app/models/model_"+number+".rb:12")
			}
		}
		if p.GC, p.CPUTime = g.GC, p.Duration; g.random.IntN(100) == 0 {
			p.Duration += time.Duration(g.random.Int64N(int64(20 * g.medianDuration)))
		}
		g.AppendMeasuredPause(p)
		g.Now = p.End()
	}
}

// BuildSnapshot returns a snapshot of a process without pages, at the end of the last
// pause.
func (g *Generator) BuildSnapshot() *snapshot.Snapshot {
	return &snapshot.Snapshot{
		Source: snapshot.Source{
			Kind: snapshot.KindProcess, Ruby: "3.4", Name: "pid 4242 (ruby)",
			Process: snapshot.Process{PID: 4242, StartedAt: time.Date(2026, 3, 4, 12, 0, 0, 0, time.Local)},
		},
		Time: g.Now.Seconds(), Cycle: g.GC, PageSize: snapshot.LargePageSize, Pauses: g.Log(),
	}
}
