package live

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// A memoryProblem is a program of testdata/memory_problems.rb and its first finding.
type memoryProblem struct {
	program string
	// kind is "" if no finding is expected. In expectedTexts, PID stands for the pid.
	kind          string
	expectedTexts []string
	// remedies contains further expected text by allocator.
	remedies map[string]string
}

var memoryProblems = []memoryProblem{
	{"ruby_leak", "rss_grows", []string{"strings, arrays and hashes.", "gcview diff PID --duration"}, nil},
	{"growing_strings", "rss_grows", []string{"strings, arrays and hashes.", "gcview diff PID --duration"}, nil},
	{
		"native_leak", "rss_grows",
		[]string{"probably a native leak", "gcview profile -e malloc -d 30 PID"},
		map[string]string{snapshot.AllocatorGlibc: "blocks of about 5,0", snapshot.AllocatorJemalloc: "blocks of about 5,120 B"},
	},
	{"big_integers", "rss_grows", []string{"gcview diff PID --duration"}, nil},
	{"fiber_stacks", "rss_grows", []string{"stacks of fibers", "gcview report PID --class Fiber"}, nil},
	{"page_fragmentation", "sparse_heap", []string{"fragmented", "gcview report PID --objects"}, nil},
	{"malloc_free", "malloc_free", nil, map[string]string{snapshot.AllocatorGlibc: "malloc_trim", snapshot.AllocatorJemalloc: "jemalloc's slabs"}},
	{"lost_sharing", "lost_sharing", []string{"inherited object freed", "once in the master"}, nil},
	{"spike", "rss_spike", []string{"One spike"}, nil},
	{"healthy", "", nil, nil},
}

// waitForUsagePoints blocks until p has sampled the RSS often enough for a trend, however
// long the machine's load makes that take.
func waitForUsagePoints(ctx context.Context, p *poller) error {
	const pointCount = 8
	var lastTime float64
	for seenCount := 0; seenCount <= pointCount; {
		if err := task.Sleep(ctx, maxPollInterval); err != nil {
			return err
		}
		p.mu.Lock()
		series := p.usage.series
		p.mu.Unlock()
		if pointTime := series[len(series)-1].Time; pointTime > lastTime {
			lastTime, seenCount = pointTime, seenCount+1
		}
	}
	return nil
}

// lastBreakdownMutex serializes the last breakdowns of observeProgram. The programs end together,
// and on a loaded machine their concurrent walks would exceed mallocWalkTimeout.
var lastBreakdownMutex sync.Mutex

// observeProgram records program as gcview report --duration does.
func observeProgram(ctx context.Context, ruby rubytest.Ruby, program string, env []string) (run *analysis.Run, err error) {
	cmd := ruby.Command(ctx, "testdata/memory_problems.rb", program)
	cmd.Env, cmd.Stderr = append(cmd.Env, env...), os.Stderr
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr, cmd.Start()); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stdin.Close(), cmd.Wait()) }()
	output := bufio.NewScanner(stdout)
	if !output.Scan() {
		return nil, io.ErrUnexpectedEOF
	}
	pid := cmd.Process.Pid
	if children := proc.ListChildren(pid); len(children) > 0 {
		pid = children[0]
	}
	source, err := Attach(ctx, pid)
	if err != nil {
		return nil, err
	}
	source.SetRSSSampling(true)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for output.Scan() && waitForUsagePoints(ctx, source.poller) == nil && output.Text() != "done" {
			_, _ = fmt.Fprintln(stdin) // If the program has exited, Scan fails.
		}
	}()
	_, err = fmt.Fprintln(stdin)
	for run = new(analysis.Run); err == nil; err = source.Next(ctx, engine.GranularityCycle) {
		run.Add(source.Snapshot())
	}
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	lastBreakdownMutex.Lock()
	defer lastBreakdownMutex.Unlock()
	source.CompareWithForks()
	source.SetRSSSampling(true)
	run.Add(source.Snapshot())
	return run, errors.Join(err, source.Close())
}

func (p *memoryProblem) checkFirstFinding(run *analysis.Run, allocator string) error {
	summary := run.Summarize()
	first := append(run.ComputeFindings(&summary), analysis.Finding{})[0]
	text := strings.ReplaceAll(first.Message+" "+first.Evidence, fmt.Sprint(" ", run.Last.Source.PID), " PID")
	isExpected := first.Kind == p.kind && run.Last.Source.Allocator == allocator && strings.Contains(text, p.remedies[allocator])
	for _, expected := range p.expectedTexts {
		isExpected = isExpected && strings.Contains(text, expected)
	}
	if isExpected && (allocator != snapshot.AllocatorJemalloc || !strings.Contains(text, "malloc_trim")) {
		return nil
	}
	return fmt.Errorf("expected %+v, got %+v under %q. %s The breakdowns are\n%v", *p, first, run.Last.Source.Allocator, summary.Memory.DescribeTrend(), run.Last.MemorySeries)
}

// The findings depend on wall-clock rates, so this test does not run in parallel.
func TestFirstFindingNamesThePlantedCause(t *testing.T) {
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		libraries := rubytest.RequireJemallocs(t)
		// The programs mostly sleep, so they run together regardless of -parallel.
		var group sync.WaitGroup
		for allocator, env := range map[string][]string{snapshot.AllocatorGlibc: nil, snapshot.AllocatorJemalloc: {"LD_PRELOAD=" + libraries[0]}} {
			for _, problem := range memoryProblems {
				group.Go(func() {
					run, err := observeProgram(t.Context(), ruby, problem.program, env)
					if err == nil {
						err = problem.checkFirstFinding(run, allocator)
					}
					if err != nil {
						t.Errorf("%s under %s: %v", problem.program, allocator, err)
					}
				})
			}
		}
		group.Wait()
	})
}
