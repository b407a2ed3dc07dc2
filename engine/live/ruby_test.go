package live

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gcview/engine/cruby"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
)

func checkGCCount(t *testing.T, w *rubyFixture, source *Source) {
	t.Helper()
	if expected, got := w.evalCode[int64]("GC.start; GC.disable; GC.count"), mustReadFrame(t, source).Cycle; got != expected {
		t.Errorf("the count is %d, expected %d", got, expected)
	}
}

func TestMismatchedLayoutIsRejected(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		w.runCode("GC.start")
		opened := w.attach().ruby
		if expected := w.evalCode[string]("RUBY_VERSION"); opened.Release != expected {
			t.Errorf("the release is %q, expected %q", opened.Release, expected)
		}
		for _, offsets := range layout.All {
			mismatched := Ruby{Process: opened.Process, Ruby: new(*opened.Ruby)}
			if mismatched.Layout = offsets; offsets != opened.Layout && new(Source).switchToRuby(&mismatched) == nil {
				t.Errorf("mismatched layout %s was accepted", offsets.Version)
			}
		}
	})
}

func TestLayoutIsSelectedByMinorVersion(t *testing.T) {
	t.Parallel()
	ruby := *startFixture(t, rubytest.RequireNewest(t)).attach().ruby.Ruby
	for release, expected := range map[string]string{
		ruby.Layout.Version + ".99": "",
		"4.1.0":                     "version 4.1.0 of Ruby is not supported: this gcview reads 2.7 to 4.0",
		"2.6.10":                    "version 2.6.10 of Ruby is not supported",
		"3.10.0":                    "version 3.10.0 of Ruby is not supported",
	} {
		ruby.Release = release
		if err := ruby.LocateObjspace(); (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%s gives %v, expected %q", release, err, expected)
		}
	}
}

// copyLibrary copies a Ruby's libruby into a new directory.
func copyLibrary(t *testing.T, ruby rubytest.Ruby) string {
	t.Helper()
	library := startFixture(t, ruby).attach().ruby.Image.Mapping.Path
	if !strings.Contains(library, "libruby") {
		t.Skip("needs a shared libruby")
	}
	path := filepath.Join(t.TempDir(), filepath.Base(library))
	if err := os.WriteFile(path, mustSucceed(os.ReadFile(library))(t), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// startFixtureWithLibrary starts a fixture with library, a copy of libruby. It sets
// RUBYLIB, because the copy cannot locate the standard library.
func startFixtureWithLibrary(t *testing.T, ruby rubytest.Ruby, library string) *rubyFixture {
	t.Helper()
	return startFixture(t, ruby, "LD_PRELOAD="+library, "RUBYLIB="+string(ruby.Output(t, nil, "-e", "print $:.join(':')")))
}

func TestReplacedLibraryIsReadFromMemory(t *testing.T) {
	t.Parallel()
	ruby := rubytest.RequireNewest(t)
	library := copyLibrary(t, ruby)
	w := startFixtureWithLibrary(t, ruby, library)
	if err := errors.Join(os.Remove(library), os.WriteFile(library, []byte("an upgrade"), 0o600)); err != nil {
		t.Fatal(err)
	}
	source := w.attach()
	if m := source.ruby.Image.Mapping; m.Path != library || !m.Deleted {
		t.Errorf("the interpreter is in %+v, expected the deleted %s", m, library)
	}
	checkGCCount(t, w, source)
}

func TestAttachAcrossNamespaces(t *testing.T) {
	t.Parallel()
	ruby := rubytest.RequireNewest(t)
	unshare := []string{"--user", "--map-root-user", "--mount", "--pid", "--kill-child", "--mount-proc"}
	if out, err := exec.Command("unshare", append(unshare, "true")...).CombinedOutput(); err != nil {
		t.Skipf("needs unshare: %v %s", err, out)
	}
	w := runFixture(t, exec.CommandContext(t.Context(), "unshare", append(unshare, ruby.Path, "testdata/fixture.rb")...))
	if namespacePID := w.evalCode[int]("$$"); namespacePID != 1 {
		t.Fatalf("it has pid %d in its namespace", namespacePID)
	}
	w.pid = proc.ListChildren(w.pid)[0]
	checkGCCount(t, w, w.attach())
}

func TestAttachErrorsIdentifyCause(t *testing.T) {
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	exited := exec.Command("true")
	if err := exited.Start(); err != nil {
		t.Fatal(err)
	}
	waitUntil(t, "it is a zombie", func() bool { return !mustSucceed(proc.ReadStatus(exited.Process.Pid))(t).HasMemory() })
	for pid, expected := range map[int]error{os.Getpid(): cruby.ErrNotRuby, exited.Process.Pid: proc.ErrNoProcess, 1 << 30: proc.ErrNoProcess} {
		if _, err := Attach(t.Context(), pid); !errors.Is(err, expected) {
			t.Errorf("pid %d gives %v, expected %v", pid, err, expected)
		}
	}
	if err := exited.Wait(); err != nil {
		t.Error(err)
	}
}

func TestAttachWaitsForStartingProcess(t *testing.T) {
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	shim := exec.CommandContext(t.Context(), "sh", "-c", `sleep 0.05; exec "$0" --disable-gems -e sleep`, rubytest.RequireNewest(t).Path)
	if err := shim.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = shim.Wait() }) // Cancelling the test's context kills the process.
	if got := (&rubyFixture{tb: t, pid: shim.Process.Pid}).attach().Snapshot(); got.Stat.Get("heap_eden_pages").Value == 0 {
		t.Errorf("its first frame is %+v", got)
	}
}

func TestDetectOtherEngine(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ files, args, expected string }{
		{"/jdk/bin/java /jdk/lib/server/libjvm.so", "java -Djruby.home=/opt/x org.jruby.Main", "JRuby"},
		{"/opt/truffleruby-24/bin/truffleruby", "ruby app.rb", "TruffleRuby"},
		{"/opt/t/bin/ruby /opt/t/lib/librubyvm.so", "ruby app.rb", "TruffleRuby"},
		{"/jdk/bin/java /jdk/lib/server/libjvm.so", "java -jar shop.jar", ""},
		{"/usr/bin/vim", "vim jruby.txt", ""},
	} {
		var maps []proc.Mapping
		for file := range strings.FieldsSeq(test.files) {
			maps = append(maps, proc.Mapping{Path: file})
		}
		if got := detectOtherEngine(maps, test.args); got != test.expected {
			t.Errorf("%s is %q, expected %q", test.args, got, test.expected)
		}
	}
}

func TestDescribeProcessesGroupsWorkersByMaster(t *testing.T) {
	t.Parallel()
	ruby := rubytest.RequireNewest(t)
	w := startFixture(t, ruby)
	other := startFixture(t, ruby) // The pid of other is between the master's pid and the workers' pids.
	workers := w.evalCode[[]int](`r, $w = IO.pipe; $0 = "shop master"; Array.new(2) { fork { $w.close; r.read; exit! } }.sort`)

	list := DescribeProcesses(append([]int{other.pid, w.pid}, workers...))
	index := slices.IndexFunc(list, func(l ProcessInfo) bool { return l.PID == w.pid })
	if index < 0 || len(list) < index+3 || !slices.ContainsFunc(list, func(l ProcessInfo) bool { return l.PID == other.pid }) {
		t.Fatalf("pids %d and %d are not both in %+v", w.pid, other.pid, list)
	}
	master := list[index]
	if master.Release != w.evalCode[string]("RUBY_VERSION") || master.Command != "shop master" || master.RSS < 1<<20 || master.Err != nil {
		t.Errorf("the master is %+v", master)
	}
	for i, pid := range workers {
		if got := list[index+1+i]; got.PID != pid || got.Depth != master.Depth+1 {
			t.Errorf("expected worker %d, got %+v", pid, got)
		}
	}
}
