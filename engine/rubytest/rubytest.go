// Package rubytest locates the Ruby interpreters that tests use as reference
// implementations.
//
// They are the interpreters listed in GCVIEW_RUBIES, separated as in PATH, or
// otherwise the ruby on PATH. If there is none, the test is skipped; an entry of
// GCVIEW_RUBIES that fails to run fails the test.
package rubytest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A Ruby is an installed interpreter.
type Ruby struct {
	Path string
	// Version is the minor version, such as "3.4".
	Version string
}

var findInstalledRubies = sync.OnceValues(func() ([]Ruby, error) {
	paths := filepath.SplitList(os.Getenv("GCVIEW_RUBIES"))
	if len(paths) == 0 {
		if path, err := exec.LookPath("ruby"); err == nil {
			paths = []string{path}
		}
	}
	var rubies []Ruby
	for _, path := range paths {
		ruby := Ruby{Path: path}
		out, err := ruby.Command(context.Background(), "-e", `print RUBY_VERSION[/\d+\.\d+/]`).Output()
		if err != nil {
			return nil, fmt.Errorf("running %s: %w", path, err)
		}
		ruby.Version = string(out)
		rubies = append(rubies, ruby)
	}
	return rubies, nil
})

func mustFindInstalledRubies(tb testing.TB) []Ruby {
	tb.Helper()
	rubies, err := findInstalledRubies()
	if err != nil {
		tb.Fatal(err)
	}
	return slices.Clone(rubies)
}

// FindNewest is like [RequireNewest], but returns found == false instead of
// skipping the test if no Ruby is installed.
func FindNewest(tb testing.TB) (ruby Ruby, found bool) {
	tb.Helper()
	if len(mustFindInstalledRubies(tb)) == 0 {
		return Ruby{}, false
	}
	return RequireNewest(tb), true
}

// RequireAll returns the interpreters of the given versions, or of all versions if
// versions is empty. It skips the test if there are none.
func RequireAll(tb testing.TB, versions ...string) []Ruby {
	tb.Helper()
	logVersionDependentTest(tb)
	return requireVersions(tb, versions)
}

func requireVersions(tb testing.TB, versions []string) []Ruby {
	tb.Helper()
	rubies := slices.DeleteFunc(mustFindInstalledRubies(tb), func(r Ruby) bool {
		return len(versions) > 0 && !slices.Contains(versions, r.Version)
	})
	if len(rubies) == 0 {
		tb.Skipf("needs Ruby %v on PATH or in GCVIEW_RUBIES", versions)
	}
	return rubies
}

// RequireNewest returns the interpreter with the highest version among
// [RequireAll].
func RequireNewest(tb testing.TB, versions ...string) Ruby {
	tb.Helper()
	// If versions is empty, CI's race detector job runs the test on the newest Ruby.
	if len(versions) > 0 {
		logVersionDependentTest(tb)
	}
	return slices.MaxFunc(requireVersions(tb, versions), func(a, b Ruby) int { return strings.Compare(a.Version, b.Version) })
}

// ForEach runs test as a subtest for each interpreter in [RequireAll].
func ForEach(t *testing.T, test func(*testing.T, Ruby), versions ...string) {
	t.Helper()
	for _, ruby := range RequireAll(t, versions...) {
		t.Run(ruby.Version, func(t *testing.T) { test(t, ruby) })
	}
}

// Command returns a command that runs the interpreter without RubyGems and with a
// clean environment, so that the user's environment affects neither the heap nor
// the GC settings.
func (r Ruby) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.Path, append([]string{"--disable-gems"}, args...)...)
	cmd.Env = []string{"LANG=C.UTF-8"}
	return cmd
}

// Output runs the interpreter to completion with env added, and returns its
// standard output.
func (r Ruby) Output(tb testing.TB, env []string, args ...string) []byte {
	tb.Helper()
	var stderr strings.Builder
	cmd := r.Command(tb.Context(), args...)
	cmd.Env = append(cmd.Env, env...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("Ruby %s: %v\n%s", r.Version, err, &stderr)
	}
	return out
}
