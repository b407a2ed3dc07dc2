package dumper

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/agent"
	"gcview/engine/graph"
	"gcview/engine/proc/capture"
	"gcview/engine/proc/tracer"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// A childProcess is a Ruby with the agent that evaluates each line of its stdin and
// prints the result.
type childProcess struct {
	Dumper
	t      *testing.T
	pid    int
	stdin  io.WriteCloser
	stdout *bufio.Scanner
}

func ignoreProgress(string, int64, int64) {}

func startChild(t *testing.T, ruby rubytest.Ruby, code string) *childProcess {
	t.Helper()
	cmd := ruby.Command(t.Context(), "-W0", "-e", "$stdout.sync = true\n"+code+"\nwhile (line = $stdin.gets) do p eval(line) end")
	a, err := agent.Preload(cmd)
	if err != nil {
		t.Fatal(err)
	}
	tracer.AllowPtrace(cmd)
	p := &childProcess{t: t}
	p.stdin, _ = cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	p.stdout, cmd.Stderr = bufio.NewScanner(out), cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Close()
		_, _, _ = p.stdin.Close(), cmd.Wait(), a.Close()
	})
	p.pid = cmd.Process.Pid
	p.expectOutput("1", "1")
	return p
}

func (p *childProcess) expectOutput(line, expected string) {
	p.t.Helper()
	_, _ = io.WriteString(p.stdin, line+"\n")
	if p.stdout.Scan(); p.stdout.Text() != expected {
		p.t.Fatalf("%s printed %q, expected %q", line, p.stdout.Text(), expected)
	}
}

func (p *childProcess) mustTakeDump() *Dump {
	p.t.Helper()
	d, err := p.TakeDump(p.t.Context(), p.pid, ignoreProgress)
	if err != nil {
		p.t.Fatal(err)
	}
	if len(d.Warnings) > 0 {
		p.t.Errorf("warnings: %v", d.Warnings)
	}
	return d
}

// Ruby forbids a Mutex in a trap handler, so a dump that ran the GC in one would
// lose the work of these finalizers.
func TestDumpsFindLeakAndRunNoFinalizer(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		p := startChild(t, ruby, `module Audit; TRAIL = []; def self.log(i) TRAIL << "entry #{i}" end end
LOCK, $finalized = Mutex.new, 0
FINALIZER = proc { LOCK.synchronize { $finalized += 1 } }
GC.disable
Thread.new { 100.times { ObjectSpace.define_finalizer(Object.new, FINALIZER) }; nil }.join`)
		first := p.mustTakeDump()
		p.expectOutput(`5000.times { |i| Audit.log(i) }`, "5000")
		second := p.mustTakeDump()
		if first.Diff != nil || second.SequenceNumber != 2 || second.Pause <= 0 {
			t.Errorf("first.Diff = %v, SequenceNumber = %d, Pause = %v", first.Diff, second.SequenceNumber, second.Pause)
		}
		if leak := second.Diff.Retainers[0]; leak.Path != "Audit::TRAIL" || leak.Count != 5000 || leak.Sites[0].Name != "-e:2" {
			t.Errorf("%s grew by %d, from %v", leak.Path, leak.Count, leak.Sites)
		}
		p.expectOutput("$finalized", "0")
		p.expectOutput("GC.enable; GC.start; GC.start; $finalized", "100")
	})
}

func TestProgramRunsDuringAnalysis(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		p := startChild(t, ruby, "")
		var stages []string
		_, err := p.TakeDump(t.Context(), p.pid, func(stage string, _, _ int64) {
			if !slices.Contains(stages, stage) {
				stages = append(stages, stage)
				_, _ = io.WriteString(p.stdin, ":running\n")
				if p.stdout.Scan(); p.stdout.Text() != ":running" {
					t.Errorf("in stage %q the program printed %q", stage, p.stdout.Text())
				}
			}
		})
		if err != nil || !slices.Contains(stages, "reading objects") {
			t.Errorf("stages = %q, err = %v", stages, err)
		}
	})
}

func TestUntracedMessageGivesReason(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		p := startChild(t, ruby, "GC.auto_compact = true; GC.start")
		d, expectTraced := p.mustTakeDump(), ruby.Version >= "3.4"
		if d.HasAllocationSites() != expectTraced || strings.Contains(d.UntracedMessage, "GC.auto_compact") == expectTraced {
			t.Errorf("auto_compact: HasAllocationSites() = %v, UntracedMessage = %q", d.HasAllocationSites(), d.UntracedMessage)
		}

		p = startChild(t, ruby, `Array.new(8) { Ractor.new { 2000.times { |i| [i.to_s] } } }.each { |r| r.respond_to?(:value) ? r.value : r.take }
GC.start`)
		if d := p.mustTakeDump(); d.HasAllocationSites() || !strings.Contains(d.UntracedMessage, "started a Ractor") {
			t.Errorf("Ractor: HasAllocationSites() = %v, UntracedMessage = %q", d.HasAllocationSites(), d.UntracedMessage)
		}
	}, snapshot.Versions[1:]...)
}

func TestUntracedMessageReportsStopByProgram(t *testing.T) {
	t.Parallel()
	p := startChild(t, rubytest.RequireNewest(t), "ObjectSpace.trace_object_allocations_stop; ObjectSpace.trace_object_allocations_clear; GC.start")
	if d := p.mustTakeDump(); !strings.Contains(d.UntracedMessage, "turned off by the program") {
		t.Errorf("UntracedMessage = %q", d.UntracedMessage)
	}
}

func TestSaveWritesSecretsOnlyOnRequest(t *testing.T) {
	t.Parallel()
	p := startChild(t, rubytest.RequireNewest(t), `$sessions = { "2retnuh".reverse => Array.new(20_000) { [] } }`)
	d := p.mustTakeDump()
	if slices.ContainsFunc(d.Retainers, func(r graph.Retainer) bool { return strings.Contains(r.Path, "hunter2") }) {
		t.Errorf("a path prints a hash key that is no literal: %+v", d.Retainers)
	}
	p.expectOutput("$sessions = nil", "nil")
	for _, includeValues := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "heap.json")
		if err := p.Save(t.Context(), path, includeValues, ignoreProgress); err != nil {
			t.Fatal(err)
		}
		text, _ := os.ReadFile(path)
		if bytes.Contains(text, []byte("hunter2")) != includeValues || !bytes.Contains(text, []byte("$sessions")) {
			t.Errorf("includeValues = %v: the dump has the wrong values, or no names", includeValues)
		}
		if err := p.Save(t.Context(), path, includeValues, ignoreProgress); !errors.Is(err, os.ErrExist) {
			t.Errorf("saving over a file returned %v", err)
		}
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the saved dump is %v, %v", info, err)
		}
	}
	path := filepath.Join(t.TempDir(), "heap.json.zst")
	err := p.Save(t.Context(), path, false, ignoreProgress)
	if content, _ := os.ReadFile(path); err != nil || !bytes.HasPrefix(content, []byte("\x28\xb5\x2f\xfd")) {
		t.Errorf("%s is not a zstd file, or Save returned %v", path, err)
	}
}

func TestFailedDumpKeepsPreviousDump(t *testing.T) {
	t.Parallel()
	p := startChild(t, rubytest.RequireNewest(t), "")
	p.mustTakeDump()
	for _, cancelStage := range []string{"copying memory", "reading objects", "moving the copy to disk", "comparing the dumps"} {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := p.TakeDump(ctx, p.pid, func(stage string, _, _ int64) {
			if stage == cancelStage {
				cancel()
			}
		})
		if cancel(); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelling at %q returned %v", cancelStage, err)
		}
	}
	p.MaxPause = time.Microsecond
	_, err := p.TakeDump(t.Context(), p.pid, ignoreProgress)
	if _, ok := errors.AsType[*capture.PauseError](err); !ok {
		t.Errorf("MaxPause = %v returned %v", p.MaxPause, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	path := filepath.Join(t.TempDir(), "heap.json")
	if err := p.Save(ctx, path, false, func(string, int64, int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Save returned %v", err)
	}
	if err := p.Save(t.Context(), path, false, ignoreProgress); err != nil {
		t.Error(err)
	}
	if p.MaxPause = 0; p.mustTakeDump().SequenceNumber != 2 {
		t.Error("a failed dump became the baseline")
	}
}
