package cli

import (
	"bytes"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
)

// mallocLoopScript calls malloc continuously, and answers each line of input.
const mallocLoopScript = `$stdout.sync = true
Thread.new { loop { 50.times { "x" * 5000 }; sleep 0.001 } }
puts "ready"
puts "running" while $stdin.gets`

// readLibcText returns the code of the C library in process pid.
func readLibcText(t *testing.T, pid int) []byte {
	t.Helper()
	maps, _ := proc.ReadMaps(pid) // Without mappings, the index is -1.
	index := slices.IndexFunc(maps, func(m proc.Mapping) bool { return m.IsExecutable() && strings.HasPrefix(path.Base(m.Path), "libc.so") })
	process, err := proc.Open(pid)
	if err != nil || index < 0 {
		t.Fatalf("pid %d has no readable libc: %v", pid, err)
	}
	defer process.Close() //nolint:errcheck // The process was opened read-only.
	text, err := proc.ReadStruct(process, maps[index].Start, maps[index].Size())
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestMallocTargetSurvivesStopAndKill(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	p := &profileFixture{tracertest.Start(t, rubytest.RequireNewest(t).Command(t.Context(), "-e", mallocLoopScript)), t, t.TempDir()}
	p.ExpectLine("ready")
	original := readLibcText(t, p.Pid)
	if list := p.expectOutput(0, `(?s).*`, "list")[0]; strings.Contains(list, "probing malloc needs") {
		t.Skip("malloc cannot be probed:\n" + list)
	}
	expectRunning := func() {
		t.Helper()
		tracertest.WaitUntil(t, "the target is detached", func() bool { return tracertest.IsDetached(p.Pid) })
		p.SendLine("")
		p.ExpectLine("running")
	}
	for round := range 4 {
		// With this interval the thread is nearly always in a sample.
		p.expectOutput(0, "is being profiled", "start", "-e", "malloc", "-i", strconv.Itoa(1<<10))
		if bytes.Equal(original, readLibcText(t, p.Pid)) {
			t.Error("libc has no uprobe")
		}
		time.Sleep(time.Duration(round) * 7 * time.Millisecond)
		if round == 0 {
			p.signalSampler(syscall.SIGSTOP)
			expectRunning()
			p.signalSampler(syscall.SIGCONT)
			tracertest.WaitUntil(t, "sampling has restarted", func() bool { return tracertest.ReadTracerPID(p.Pid) != 0 })
		}
		p.signalSampler(syscall.SIGKILL)
		expectRunning()
		tracertest.WaitUntil(t, "the uprobes are removed", func() bool { return bytes.Equal(original, readLibcText(t, p.Pid)) })
		tracertest.WaitUntil(t, "the sampler has exited", func() bool { return strings.Contains(p.expectOutput(0, `(?s).*`, "status")[0], "not being") })
	}
}
