package tune

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/subprocess"
	"gcview/engine/trace"
)

// A measurement is the result of one real run.
type measurement struct {
	// Recording has the records of the process that allocated most, and the RunMetrics of
	// all processes.
	*Recording
	work workCounts
	// hasExtraArenas is true if a process had enough threads for glibc to create more
	// arenas than arenaLimit.
	hasExtraArenas bool
	// hasUnfilledHeap is true for a server with a busy worker that never collected during the
	// load, so that its RSS was still growing. hasFewCollections is true if such a worker
	// collected fewer than steadyStateGCCount times.
	hasUnfilledHeap, hasFewCollections bool
	// note describes a limitation of the measurement, or is "".
	note string
}

// A runFunc runs the program once, with env added to its environment.
type runFunc func(ctx context.Context, env Env) (*measurement, error)

// profilerScript enables GC::Profiler when GC.total_time is unavailable: before
// Ruby 3.1, and if the environment variable forceProfilerEnvVar is set, as it is
// for a program that disables GC.measure_total_time.
const (
	profilerScript      = `GC::Profiler.enable if ENV.key?("` + forceProfilerEnvVar + `") || !GC.respond_to?(:total_time)` + "\n"
	forceProfilerEnvVar = "GCVIEW_FORCE_PROFILER"
)

// A runner starts the program of a trial and measures it.
type runner struct {
	*Trial
	measuresPauses bool
	// profiler is set to nil if the Ruby version reports its own GC time.
	profiler *subprocess.Script
	// isTimingDisabled is true if the program sets GC.measure_total_time to false.
	isTimingDisabled bool
	hasRun           bool
	// referenceAllocationCount is the number of objects that a server allocated during the
	// first load.
	referenceAllocationCount int64
}

// runOnce is a [runFunc].
func (r *runner) runOnce(ctx context.Context, env Env) (*measurement, error) {
	cmd := exec.Command(r.Command[0], r.Command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env.FormatAssignments()...), r.Output, r.Output
	if r.isTimingDisabled {
		cmd.Env = append(cmd.Env, forceProfilerEnvVar+"=1")
	}
	if r.profiler != nil {
		r.profiler.Preload(cmd)
	}
	measure := r.measureCommand
	if r.LoadCommand != "" {
		measure = r.measureServer
	}
	result, err := measure(ctx, cmd)
	if err != nil {
		return nil, err
	}
	// Compare resolved values: after the process sets its title, the original text of a
	// setting may be unavailable.
	actual, expected := result.policy.ResolveValues(result.Env), result.policy.ResolveValues(result.Env.With(env))
	for name := range env {
		if actual[name] != expected[name] {
			return nil, fmt.Errorf("%s did not pass %s on to its Ruby", r.Command[0], name)
		}
	}
	if !r.hasRun && slices.Contains(snapshot.StatKeys(result.RubyVersion), "time") {
		if r.isTimingDisabled = result.GCTime == nil; !r.isTimingDisabled {
			r.profiler = nil
		}
	}
	r.hasRun = true
	result.DurationSeconds = *result.CPUTime // Use CPU time, because a mostly idle program may still benefit.
	return result, nil
}

// A processRun contains the frames of one Ruby process.
type processRun struct {
	analysis.Run
	hasExtraArenas bool
}

// prepareSource configures src before its first frame is used.
func (r *runner) prepareSource(src *live.Source) {
	src.SetVisiblePages(nil) // Slot types are not needed.
	if r.measuresPauses {
		src.SetPauseMeasurement(true)
	}
}

// followProcess records src until it exits or ctx is done. onFrame is called with the
// process's status after each frame. environment is the NAME=VALUE list of the command.
func followProcess(ctx context.Context, src *live.Source, environment []string, onFrame func(proc.Status)) (*processRun, error) {
	// glibc creates one arena for each thread that calls malloc, which Ruby's timer thread
	// may not.
	const minThreadCount = arenaLimit + 2
	var run processRun
	err := trace.Follow(ctx, src, trace.Options{Granularity: engine.GranularityCycle}, func(s *snapshot.Snapshot) error {
		run.Add(s)
		status, _ := proc.ReadStatus(src.PID()) // The status of an exited process is empty.
		run.hasExtraArenas = run.hasExtraArenas || s.Source.Allocator == snapshot.AllocatorGlibc && status.Int("Threads") >= minThreadCount
		onFrame(status)
		return nil
	})
	if run.Last.Source.SettingsUnknown {
		run.Last = copyWithEnvSettings(run.Last, environment)
	}
	return &run, err
}

// checkPauseLog returns an error if r measures pauses and log has no distribution.
func (r *runner) checkPauseLog(log *snapshot.PauseLog) error {
	if r.measuresPauses && log != nil && log.PollingCause != "" {
		return fmt.Errorf("--goal pause requires hardware watchpoints to measure the p99 pause: %s", log.PollingCause)
	}
	return nil
}

// copyWithEnvSettings returns a copy of s whose Source.Settings are the RUBY_GC_*
// variables in environment, the NAME=VALUE list that the command was started with.
func copyWithEnvSettings(s *snapshot.Snapshot, environment []string) *snapshot.Snapshot {
	assumed := *s
	assumed.Source.Settings, assumed.Source.SettingsUnknown = Env{}, false
	for _, assignment := range environment {
		if name, value, _ := strings.Cut(assignment, "="); strings.HasPrefix(name, envPrefix) {
			assumed.Source.Settings[name] = value
		}
	}
	return &assumed
}
