package rubytest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// packageDirectory is read before any test can change the working directory.
var packageDirectory, errPackageDirectory = os.Getwd()

// logVersionDependentTest appends the package directory and the name of tb's
// top-level test, separated by a tab, to the file named by GCVIEW_RUBY_TEST_LOG, if
// that variable is set. CI reads the file to select the tests that run on other
// Ruby versions.
func logVersionDependentTest(tb testing.TB) {
	tb.Helper()
	path := os.Getenv("GCVIEW_RUBY_TEST_LOG")
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		tb.Fatal(err)
	}
	name, _, _ := strings.Cut(tb.Name(), "/")
	_, err = fmt.Fprintf(file, "%s\t%s\n", packageDirectory, name)
	if err := errors.Join(errPackageDirectory, err, file.Close()); err != nil {
		tb.Fatal(err)
	}
}

// SkipIfShort skips a slow Ruby test under -short, which CI's race detector job
// sets. The CI job for other Ruby versions runs the test instead.
func SkipIfShort(tb testing.TB, reason string) {
	tb.Helper()
	logVersionDependentTest(tb)
	if testing.Short() {
		tb.Skip(reason)
	}
}
