package rubytest

import (
	"os"
	"strings"
	"testing"
)

// RequireDependency skips the test unless isInstalled. If GCVIEW_RUBIES or
// GCVIEW_REQUIRE_DEPENDENCIES is set, the test fails instead, so that a full run
// cannot pass by skipping.
func RequireDependency(tb testing.TB, isInstalled bool, name string) {
	tb.Helper()
	switch {
	case isInstalled:
	case os.Getenv("GCVIEW_RUBIES") != "":
		tb.Fatalf("needs %s", name)
	default:
		reportMissingDependency(tb, name)
	}
}

// RequireGems returns the first Ruby on which all of gems are installed. If no Ruby
// matches, it skips the test, or fails the test if GCVIEW_REQUIRE_DEPENDENCIES is
// set. Commands of the returned Ruby require the option --enable-gems.
func RequireGems(tb testing.TB, gems ...string) Ruby {
	tb.Helper()
	for _, ruby := range mustFindInstalledRubies(tb) {
		if ruby.Command(tb.Context(), append([]string{"--enable-gems", "-e", "ARGV.each { |name| gem name }"}, gems...)...).Run() == nil {
			return ruby
		}
	}
	reportMissingDependency(tb, "a Ruby with the gems "+strings.Join(gems, ", "))
	return Ruby{}
}

func reportMissingDependency(tb testing.TB, name string) {
	tb.Helper()
	if os.Getenv("GCVIEW_REQUIRE_DEPENDENCIES") != "" {
		tb.Fatalf("needs %s, and GCVIEW_REQUIRE_DEPENDENCIES is set", name)
	}
	tb.Skipf("needs %s", name)
}
