package cli

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"gcview/engine/proc"
	"gcview/engine/proc/exitstop"
	"gcview/engine/proc/reexec"
	"gcview/engine/proc/tracer"
	"gcview/engine/profile/detached"
	"gcview/engine/rubytest"
	"gcview/tui/guard"
	"gcview/tui/ptytest"
)

var updateGolden = flag.Bool("update", false, "rewrite golden files and generated docs")

// WaitForGCViewPath is the absolute path of a Ruby file whose loading blocks until gcview has
// attached. It is exported for package cli_test.
var WaitForGCViewPath, _ = filepath.Abs("testdata/wait_for_gcview.rb") // On error the path is "", which Ruby cannot load.

func TestMain(m *testing.M) {
	reexec.Dispatch(tracer.ServerEntryPoint, tracer.AllowPtraceEntryPoint, exitstop.EntryPoint, detached.EntryPoint, guard.EntryPoint)
	// A background job ignores SIGINT and SIGHUP, and its children inherit that
	// disposition unless the job installs a handler.
	for _, sig := range []os.Signal{os.Interrupt, syscall.SIGHUP} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	testscript.Main(m, map[string]func(){"gcview": func() { os.Exit(Main()) }})
}

func TestScript(t *testing.T) {
	t.Parallel()
	runScripts(t, "testdata/script", findRubyPath(t))
}

func TestSlowScript(t *testing.T) {
	rubytest.SkipIfShort(t, "simulates hundreds of settings")
	t.Parallel()
	runScripts(t, "testdata/script/slow", findRubyPath(t))
}

// findRubyPath returns the path of the newest Ruby, or "" after reporting a skipped subtest.
func findRubyPath(t *testing.T) string {
	t.Helper()
	ruby, found := rubytest.FindNewest(t)
	if !found {
		t.Run("with Ruby", func(t *testing.T) { rubytest.RequireNewest(t) })
	}
	return ruby.Path
}

func TestScriptOnRuby27(t *testing.T) {
	t.Parallel()
	runScripts(t, "testdata/script/ruby_2_7", rubytest.RequireNewest(t, "2.7").Path)
}

// runScripts runs the scripts in directory, each beside a copy of [WaitForGCViewPath]. In
// addition to testscript's built-in commands they can use exits ([checkExitCode]), json
// ([checkJSON]) and these conditions:
//
//	[ruby]  rubyPath, which is $RUBY, is not empty
//	[live]  this platform can read a process
func runScripts(t *testing.T, directory, rubyPath string) {
	t.Helper()
	ptytest.FailOnRaceReport(t)
	waitScript, err := os.ReadFile(WaitForGCViewPath)
	requireNoError(t, err)
	testscript.Run(t, testscript.Params{
		Dir:           directory,
		UpdateScripts: *updateGolden,
		Cmds:          map[string]func(*testscript.TestScript, bool, []string){"exits": checkExitCode, "json": checkJSON},
		Setup: func(env *testscript.Env) error {
			env.Setenv("RUBY", rubyPath)
			return os.WriteFile(filepath.Join(env.WorkDir, "wait_for_gcview.rb"), waitScript, 0o600)
		},
		Condition: func(cond string) (bool, error) {
			switch cond {
			case "ruby":
				return rubyPath != "", nil
			case "live":
				return proc.CheckPlatform() == nil, nil
			}
			return false, fmt.Errorf("unknown condition %q", cond)
		},
	})
}

// checkExitCode runs a program and checks its exit code: exits 2 gcview --nonsense.
func checkExitCode(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE PROGRAM [ARG...]")
	}
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, expected %s", code, args[0])
	}
}

// checkJSON checks one value in a JSON file. In PATH, a number is an array index
// and len is the array length.
//
//	json stdout stat.count == 100
//	json out.json records.len >= 3
//	json a.json counters same b.json
//	! json stdout memory
func checkJSON(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) != 2 && len(args) != 4 {
		ts.Fatalf("usage: json FILE PATH [==|!=|<|<=|>|>=|has|same VALUE]")
	}
	got, matches := lookupJSON(ts, args[0], args[1])
	switch {
	case !matches || len(args) == 2:
	case args[2] == "same":
		expected, _ := lookupJSON(ts, args[3], args[1])
		matches = got == expected
	default:
		matches = compareJSON(ts, got, args[2], args[3])
	}
	if matches == negated {
		ts.Fatalf("%s is %.500q", args[1], got)
	}
}

// lookupJSON returns the value at path in file: a string unquoted, and any other
// value encoded as JSON.
func lookupJSON(ts *testscript.TestScript, file, path string) (text string, found bool) {
	var value any
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(file)), &value))
	for key := range strings.SplitSeq(path, ".") {
		found = false
		switch parent := value.(type) {
		case map[string]any:
			value, found = parent[key]
		case []any:
			if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(parent) {
				value, found = parent[i], true
			} else if key == "len" {
				value, found = len(parent), true
			}
		}
		if !found {
			return "(absent)", false
		}
	}
	if s, ok := value.(string); ok {
		return s, true
	}
	encoded, err := json.Marshal(value)
	ts.Check(err)
	return string(encoded), true
}

func compareJSON(ts *testscript.TestScript, got, op, expected string) bool {
	switch op {
	case "==", "!=":
		return (got == expected) == (op == "==")
	case "has":
		return strings.Contains(got, expected)
	}
	a, errA := strconv.ParseFloat(got, 64)
	b, errB := strconv.ParseFloat(expected, 64)
	ts.Check(errors.Join(errA, errB))
	matches, known := map[string]bool{"<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b}[op]
	if !known {
		ts.Fatalf("unknown comparison %q", op)
	}
	return matches
}
