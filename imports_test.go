package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

// importRules lists the dependency rules of docs/architecture.md. A package that
// matches from must not import one that matches banned.
var importRules = []struct{ rule, from, banned string }{
	{
		"engine must not depend on UI packages", `^engine`,
		`^gcview/(cli|tui|views|keys|heapmap)|(charmbracelet|^charm\.land)/(bubbletea|lipgloss|bubbles|ultraviolet)`,
	},
	{"snapshot must not depend on other gcview packages", `^engine/snapshot$`, `^gcview/`},
	{"task must not depend on other gcview packages but units", `^engine/task$`, `^gcview/([^e]|engine$|engine/[^u])`},
	{"collector must not use clocks, goroutines or files", `^engine/(collector|workload)$`, `^(time|sync|os)$`},
	{"cruby must not use clocks or files", `^engine/cruby(/|$)`, `^(time|os|syscall)(/|$)`},
	{"cruby must not depend on its consumers", `^engine/cruby(/|$)`, `^gcview/engine/(live|profile)(/|$)`},
	{"proc must not depend on Ruby-specific packages", `^engine/proc(/|$)`, `^gcview/engine(/(snapshot|cruby|live|collector|profile).*)?$`},
	{"views do no I/O and route no messages", `^(views|heapmap)`, `^(os|net)(/|$)|^gcview/(cli|tui)|(charmbracelet|^charm\.land)/bubbletea`},
	{"heapmap must not depend on views", `^heapmap`, `^gcview/(views|keys)|charmbracelet/|^charm\.land/`},
	{"the UI must not depend on the CLI", `^(tui|keys)`, `^gcview/cli|spf13/`},
	{"cgo is not allowed", ``, `^C$`},
}

var topLevelPackagePattern = regexp.MustCompile(`^(\.|cli|tui|keys|views|heapmap|engine)(/|$)`)

// Files are parsed rather than built, so that files for every GOOS are checked.
func TestImportsSatisfyDependencyRules(t *testing.T) {
	fileCount := 0
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && name != "." && (name == "vendor" || strings.ContainsAny(entry.Name()[:1], "._")) {
			return fs.SkipDir // The go command skips these directories too.
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		fileCount++
		return checkImports(t, name)
	})
	if err != nil || fileCount == 0 {
		t.Fatalf("read %d files: %v", fileCount, err)
	}
}

func checkImports(t *testing.T, name string) error {
	pkg := path.Dir(name)
	if !topLevelPackagePattern.MatchString(pkg) {
		t.Errorf("%s: not in an allowed top-level package", name)
	}
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
	if err != nil {
		return err
	}
	for _, r := range importRules {
		if !regexp.MustCompile(r.from).MatchString(pkg) {
			continue
		}
		banned := regexp.MustCompile(r.banned)
		for _, spec := range file.Imports {
			if imported := strings.Trim(spec.Path.Value, `"`); banned.MatchString(imported) {
				t.Errorf("%s imports %s, but %s", name, imported, r.rule)
			}
		}
	}
	return nil
}
