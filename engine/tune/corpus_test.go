package tune

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/subprocess"
	"gcview/engine/trace"
)

// A corpusProgram is a test program and the Ruby that runs it.
type corpusProgram struct {
	name string
	ruby rubytest.Ruby
	args []string
	// cacheDir is the directory that caches the results of the program's runs.
	cacheDir string
}

// listCorpusPrograms returns the programs in testdata/dir, and GCVIEW_BENCH_PROGRAM
// if ruby can run it. If GCVIEW_STUDY_CACHE is set, their results are cached there
// across test runs.
func listCorpusPrograms(tb testing.TB, ruby rubytest.Ruby, dir string) (programs []corpusProgram) {
	tb.Helper()
	if err := proc.CheckPlatform(); err != nil {
		tb.Skip(err)
	}
	commands, _ := filepath.Glob("testdata/" + dir + "/*.rb")
	if extra := os.Getenv("GCVIEW_BENCH_PROGRAM"); extra != "" {
		commands = append(commands, extra)
	}
	for i, command := range commands {
		s := newCorpusProgram(tb, ruby, strings.Fields(command)...)
		if !strings.HasPrefix(commands[i], "testdata/") && s.newCommand(tb, nil).Run() != nil {
			continue
		}
		programs = append(programs, s)
	}
	return programs
}

func newCorpusProgram(tb testing.TB, ruby rubytest.Ruby, args ...string) corpusProgram {
	tb.Helper()
	name := strings.TrimSuffix(filepath.Base(args[0]), ".rb")
	cacheDir := filepath.Join(cmp.Or(os.Getenv("GCVIEW_STUDY_CACHE"), tb.TempDir()), strings.ReplaceAll(ruby.Path, "/", "_"), name)
	return corpusProgram{name, ruby, append([]string{"--enable-gems", "-r./testdata/probe.rb"}, args...), cacheDir}
}

func (s corpusProgram) newCommand(tb testing.TB, env Env) *exec.Cmd {
	cmd := s.ruby.Command(tb.Context(), s.args...)
	cmd.Env = append(cmd.Env, env.FormatAssignments()...)
	return cmd
}

// readCachedFile returns the contents of the cache file name. On a miss it calls
// produce and stores the result.
func (s corpusProgram) readCachedFile(tb testing.TB, name string, produce func() []byte) []byte {
	tb.Helper()
	path := filepath.Join(s.cacheDir, name)
	if content, err := os.ReadFile(path); err == nil {
		return content
	}
	content := produce()
	if err := cmp.Or(os.MkdirAll(s.cacheDir, 0o777), os.WriteFile(path, content, 0o666)); err != nil {
		tb.Fatal(err)
	}
	return content
}

// recordRun records a trace of one run, and returns its records.
func (s corpusProgram) recordRun(tb testing.TB, setting namedEnv) *analysis.Run {
	tb.Helper()
	saved := s.readCachedFile(tb, setting.name+".trace", func() []byte {
		p, err := subprocess.Start(s.newCommand(tb, setting.env))
		if err != nil {
			tb.Fatal(err)
		}
		src, err := p.Watch(tb.Context())
		if err != nil {
			tb.Fatal(err)
		}
		defer func() { _ = src.Close() }() // The program has exited.
		var out bytes.Buffer
		if _, err := trace.Record(tb.Context(), &out, src, trace.Options{Granularity: engine.GranularityPhase}); err != nil || p.Wait() != 0 {
			tb.Fatalf("recording %s: %v, %v", s.name, err, p.WaitForState())
		}
		return out.Bytes()
	})
	return parseTrace(tb, saved)
}

func parseTrace(tb testing.TB, saved []byte) *analysis.Run {
	tb.Helper()
	replay, err := trace.OpenStream(tb.Context(), bytes.NewReader(saved))
	if err != nil {
		tb.Fatal(err)
	}
	defer func() { _ = replay.Close() }() // The trace is in memory.
	var run analysis.Run
	replay.ScanRecords(tb.Context(), run.Add)
	return &run
}

// measureFreshRun returns the metrics that Ruby reports for one run.
func (s corpusProgram) measureFreshRun(tb testing.TB, env Env) (f RunMetrics) {
	tb.Helper()
	out, err := s.newCommand(tb, env).Output()
	if err != nil {
		tb.Fatalf("%s with %v: %v", s.name, env, err)
	}
	if err := json.Unmarshal(out[bytes.LastIndexByte(out, '{'):], &f); err != nil {
		tb.Fatal(err)
	}
	return f
}

// measureCachedMetrics returns the result of measure, cached under name.
func (s corpusProgram) measureCachedMetrics(tb testing.TB, name string, measure func() RunMetrics) (f RunMetrics) {
	tb.Helper()
	line := s.readCachedFile(tb, name, func() []byte {
		encoded, _ := json.Marshal(measure()) // Measured values are finite.
		return encoded
	})
	if err := json.Unmarshal(line, &f); err != nil {
		tb.Fatal(err)
	}
	return f
}

// measureRun is like measureFreshRun, but is cached under name.
func (s corpusProgram) measureRun(tb testing.TB, name string, env Env) RunMetrics {
	tb.Helper()
	return s.measureCachedMetrics(tb, name, func() RunMetrics { return s.measureFreshRun(tb, env) })
}

const groundTruthRunCount = 3

// measureGroundTruth summarizes groundTruthRunCount runs.
func (s corpusProgram) measureGroundTruth(tb testing.TB, setting namedEnv) *RunSummary {
	tb.Helper()
	runs := make([]RunMetrics, groundTruthRunCount)
	for i := range runs {
		runs[i] = s.measureRun(tb, fmt.Sprint(setting.name, ".", i), setting.env)
	}
	return summarizeRuns(runs)
}

// measurePerturbedRun measures a run with a few extra live objects, fewer than the
// model can resolve.
func (s corpusProgram) measurePerturbedRun(tb testing.TB, setting namedEnv) RunMetrics {
	tb.Helper()
	return s.measureRun(tb, setting.name+".nudged", setting.env.With(Env{"BALLAST": "500"}))
}

type namedEnv struct {
	name string
	env  Env
}

// buildSettingsGrid returns the defaults, followed by ten commonly used kinds of
// settings.
func buildSettingsGrid(ruby string) []namedEnv {
	env := func(assignments string) Env {
		env := Env{}
		for assignment := range strings.FieldsSeq(assignments) {
			name, value, _ := strings.Cut(assignment, "=")
			env[envPrefix+name] = value
		}
		return env
	}
	medium := "HEAP_0_INIT_SLOTS=150000 HEAP_1_INIT_SLOTS=50000 HEAP_2_INIT_SLOTS=30000"
	large := "HEAP_0_INIT_SLOTS=600000 HEAP_1_INIT_SLOTS=300000 HEAP_2_INIT_SLOTS=150000 HEAP_3_INIT_SLOTS=30000"
	if ruby < "3.3" {
		medium, large = "HEAP_INIT_SLOTS=150000", "HEAP_INIT_SLOTS=600000"
	}
	return []namedEnv{
		{"defaults", env("")},
		{"medium", env(medium)},
		{"large", env(large)},
		{"growth-1.2", env("HEAP_GROWTH_FACTOR=1.2")},
		{"min-0.35", env("HEAP_FREE_SLOTS_MIN_RATIO=0.35")},
		{"roomy", env("HEAP_FREE_SLOTS_MIN_RATIO=0.5 HEAP_FREE_SLOTS_GOAL_RATIO=0.7 HEAP_FREE_SLOTS_MAX_RATIO=0.9")},
		{"old-1.2", env("HEAP_OLDOBJECT_LIMIT_FACTOR=1.2")},
		{"old-4", env("HEAP_OLDOBJECT_LIMIT_FACTOR=4")},
		{"malloc-2m", env("MALLOC_LIMIT=2m MALLOC_LIMIT_MAX=2m")},
		{"malloc-128m", env("MALLOC_LIMIT=128m MALLOC_LIMIT_MAX=128m")},
		{"tuned", env(large + " MALLOC_LIMIT=64m MALLOC_LIMIT_MAX=64m OLDMALLOC_LIMIT=128m")},
	}
}
