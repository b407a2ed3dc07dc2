package cli

import (
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// sampledStackProgram prints the label and line of each Ruby frame, outermost first, and
// then loops on the line of the innermost one.
const sampledStackProgram = `
def spin
  puts caller_locations(0).reverse.map { |l| "#{l.base_label}:#{l.lineno}" }.join(" "); $stdout.flush; nil while true
end
def descend(depth)
  return spin if depth == 0
  descend(depth - 1)
end
def call_block
  yield
end
def start
  call_block do
    descend(20)
  end
end
start`

func TestSampledStackEqualsCallerLocations(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t) // Without perf events, the cpu event is refused.
	target := tracertest.Start(t, rubytest.RequireNewest(t).Command(t.Context(), "-e", sampledStackProgram))
	expected := strings.Fields(target.ReadLine())
	framePattern := regexp.MustCompile(`([\w<>]+) \(-e:(\d+)\)`)
	// The target may get no CPU time during a short profile.
	tracertest.WaitUntil(t, "a profile has a sample", func() bool {
		output, err := exec.Command(ptytest.BuildBinary(t), "profile", "-e", "cpu", "-i", "2ms", "-d", "0.2", "--all-user", "--sig", "-o", "collapsed", strconv.Itoa(target.Pid)).Output()
		requireNoError(t, err)
		hasSample := false
		for line := range strings.Lines(string(output)) {
			var frames []string
			for _, match := range framePattern.FindAllStringSubmatch(line, -1) {
				frames = append(frames, match[1]+":"+match[2])
			}
			if hasSample = true; !slices.Equal(frames, expected) {
				t.Errorf("the sample %q has the frames %v, expected %v", line, frames, expected)
			}
		}
		return hasSample
	})
}
