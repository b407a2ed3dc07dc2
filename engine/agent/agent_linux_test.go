package agent

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func preloadAgent(t *testing.T, cmd *exec.Cmd) *Agent {
	t.Helper()
	a, err := Preload(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.Close() })
	return a
}

// checkOutputUnchanged compares a program's output with and without the agent.
func checkOutputUnchanged(t *testing.T, ruby rubytest.Ruby, args ...string) {
	t.Helper()
	expected := ruby.Output(t, nil, args...)
	cmd := ruby.Command(t.Context(), args...)
	preloadAgent(t, cmd)
	if got, err := cmd.CombinedOutput(); err != nil || string(got) != string(expected) {
		t.Errorf("%v:\n%.2000s\nexpected:\n%s", err, got, expected)
	}
}

func TestAgentSupportsRactorsAndAutoCompact(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		for name, program := range map[string]string{
			"ractor": `exit unless defined?(Ractor)
r = Ractor.new { [trap("USR1", "IGNORE"), Signal.trap("WINCH", "IGNORE"), (exec("/no/such/file") rescue $!)].inspect }
puts r.respond_to?(:value) ? r.value : r.take, trap("WINCH", "DEFAULT")`,
			"compaction": `exit unless GC.respond_to?(:auto_compact=)
p GC.auto_compact = true, GC.auto_compact
GC.stress = 4
3.times { Object.new; "a" * 3000 }
GC.stress = false`,
		} {
			t.Run(name, func(t *testing.T) { checkOutputUnchanged(t, ruby, "-W0", "-e", program) })
		}
	})
}

// Ruby loads the libraries on its command line before the libraries in RUBYOPT.
func TestLibrariesLoadedBeforeAgent(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		for _, c := range []struct{ library, program string }{
			{`GC.auto_compact = true`, `GC.stress = 4; 3.times { Object.new; "a" * 3000 }; GC.stress = false`},
			{
				`$r = Ractor.new { Ractor.receive; Array.new(50_000) { [] }.size }`,
				`$r.send(:go); p $r.respond_to?(:value) ? $r.value : $r.take`,
			},
		} {
			library := filepath.Join(t.TempDir(), "library.rb")
			if err := os.WriteFile(library, []byte(c.library), 0o600); err != nil {
				t.Fatal(err)
			}
			checkOutputUnchanged(t, ruby, "-W0", "-r", library, "-e", c.program)
		}
	}, snapshot.Versions[1:]...)
}

func TestAgentPreservesExitBehavior(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		for code, expected := range map[string]string{
			"exit 7":                 "exit status 7",
			"Thread::Queue.new.pop":  "No live threads left. Deadlock?",
			"abort ENV['RUBYOPT']":   "-W0 -Ku\n",
			"abort ENV.keys.inspect": `["LANG", "RUBYOPT"]`,
		} {
			cmd := ruby.Command(t.Context(), "-W1", "-e", code)
			cmd.Env = append(cmd.Env, "RUBYOPT=-W0 -Ku")
			preloadAgent(t, cmd)
			if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out)+err.Error(), expected) {
				t.Errorf("%s: %v and %q, expected %q", code, err, out, expected)
			}
		}
	})
}

func TestExecPreservesAgentOnlyOnRestart(t *testing.T) {
	t.Parallel()
	script := filepath.Join(t.TempDir(), "server.rb")
	if err := os.WriteFile(script, []byte(`
p ObjectSpace.respond_to?(:dump_all)
$stdout.flush
ruby, restarted = ARGV
exec(ruby, "--disable-gems", $0, ruby, "yes", close_others: false) unless restarted
Process.exec({ "A" => "1" }, [ruby, "ruby"], "--disable-gems", "-e", "p ENV['RUBYOPT']", close_others: true)`), 0o600); err != nil {
		t.Fatal(err)
	}
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		cmd := ruby.Command(t.Context(), "-w", script, ruby.Path)
		preloadAgent(t, cmd)
		if out, err := cmd.CombinedOutput(); err != nil || string(out) != "true\ntrue\nnil\n" {
			t.Errorf("%v: %s", err, out)
		}
	})
}

func TestRestartSucceedsAfterScriptDeletion(t *testing.T) {
	t.Parallel()
	ruby, script := rubytest.RequireNewest(t), filepath.Join(t.TempDir(), "server.rb")
	if err := os.WriteFile(script, []byte(`
exit unless ARGV[0]
File.delete(*$".grep(/gcview-agent/))
exec(ARGV[0], "--disable-gems", $0)`), 0o600); err != nil {
		t.Fatal(err)
	}
	checkOutputUnchanged(t, ruby, script, ruby.Path)
}

func TestAgentIsInactiveOnOtherRubyEngines(t *testing.T) {
	t.Parallel()
	other := filepath.Join(t.TempDir(), "other.rb")
	if err := os.WriteFile(other, []byte(`RUBY_ENGINE = "other"`), 0o600); err != nil {
		t.Fatal(err)
	}
	checkOutputUnchanged(t, rubytest.RequireNewest(t), "-W0", "-r", other, "-e", `p $".grep(/objspace/)`)
}

func TestBundleExecPropagatesAgent(t *testing.T) {
	t.Parallel()
	const program = `#!/usr/bin/env ruby
p ENV["RUBYOPT"].include?("agent"), ObjectSpace.allocation_sourceline(Object.new), trap("WINCH", "DEFAULT").class`
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		bin, dir := filepath.Dir(ruby.Path), t.TempDir()
		bundle := filepath.Join(bin, "bundle")
		if _, err := os.Stat(bundle); err != nil {
			t.Skip("this Ruby has no Bundler")
		}
		for name, text := range map[string]string{"Gemfile": "", "app": program} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700); err != nil { //nolint:gosec // Bundler runs it.
				t.Fatal(err)
			}
		}
		// Bundler loads a script into its own process, and execs any other command.
		for _, command := range [][]string{{"./app"}, {ruby.Path, "app"}} {
			cmd := ruby.Command(t.Context(), append([]string{"--enable-gems", bundle, "exec"}, command...)...)
			cmd.Dir, cmd.Env = dir, append(cmd.Env, "PATH="+bin, "HOME="+dir)
			preloadAgent(t, cmd)
			if out, err := cmd.Output(); err != nil || string(out) != "false\n2\nString\n" {
				t.Errorf("bundle exec %v: %v: %s", command, err, out)
			}
		}
	})
}

func TestTracingStopsBeforeTheFirstRactorRuns(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		checkOutputUnchanged(t, ruby, "-W0", "-robjspace", "-e", `
ractors = Array.new(8) { Ractor.new { 5000.times { |i| [i.to_s] } } }
p ObjectSpace.allocation_sourceline(Object.new), ObjectSpace.allocation_sourceline(ractors)
p ractors.map { |ractor| ractor.respond_to?(:value) ? ractor.value : ractor.take }`)
	}, snapshot.Versions[1:]...)
}

func TestAgentTrapsNoSignal(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		checkOutputUnchanged(t, ruby, "-w", "-e", `puts File.readlines("/proc/self/status").grep(/^SigCgt/)
p method(:trap).source_location, Signal.method(:trap).source_location, Thread.list.size`)
	})
}

func TestAgentIsInheritedByForkOnly(t *testing.T) {
	t.Parallel()
	ruby := rubytest.RequireNewest(t)
	cmd := ruby.Command(t.Context(), "-e", `Process.wait(fork { p ObjectSpace.allocation_sourceline(Object.new) })
system(ARGV[0], "--disable-gems", "-e", "p [ENV['RUBYOPT'], ObjectSpace.respond_to?(:dump_all)]")`, ruby.Path)
	preloadAgent(t, cmd)
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "1\n[nil, false]\n" {
		t.Errorf("%v: %s", err, out)
	}
}

func TestDetachedAgentStartsNoTracing(t *testing.T) {
	t.Parallel()
	cmd := rubytest.RequireNewest(t).Command(t.Context(), "-e", `p ObjectSpace.allocation_sourceline(Object.new), ENV["RUBYOPT"]`)
	a := preloadAgent(t, cmd)
	t.Cleanup(func() { _ = a.script.Remove() })
	if err := errors.Join(a.Detach(), a.Close()); err != nil {
		t.Fatal(err)
	}
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "nil\nnil\n" {
		t.Errorf("%v: %s", err, out)
	}
}
