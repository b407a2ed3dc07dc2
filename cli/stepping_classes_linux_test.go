package cli_test

import (
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// wideArrayProgram holds a wide Array of one class, whose instances fill most of the heap.
const wideArrayProgram = `
class Label; end
class Widget
  def initialize; @label = $label; end
end
$label = Label.new
$widgets = Array.new(150_000) { Widget.new }
puts "ready"
STDOUT.flush
loop { GC.start; sleep 0.02 }`

func TestSteppingShowsClasses(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		target := tracertest.Start(t, ruby.Command(t.Context(), "-e", wideArrayProgram))
		target.ExpectLine("ready")
		command := exec.Command(ptytest.BuildBinary(t), "attach", strconv.Itoa(target.Pid))
		terminal := ptytest.StartCommand(t, ptytest.Options{Width: 140, Height: 40}, command)
		// repeatUntil sends keys until the screen matches pattern. Each time it waits for a new
		// value of the first group of changingPattern.
		repeatUntil := func(keys, pattern, changingPattern string) {
			t.Helper()
			expected, changing := regexp.MustCompile(pattern), regexp.MustCompile(changingPattern)
			for range 500 {
				screen := terminal.ScreenText()
				if expected.MatchString(screen) {
					return
				}
				terminal.SendKeys(keys)
				terminal.WaitUntil("the effect of "+keys, func() bool {
					current := changing.FindStringSubmatch(terminal.ScreenText())
					return current != nil && !strings.Contains(screen, current[1])
				})
			}
			t.Fatalf("the screen did not match %s:\n%s", pattern, terminal.ScreenText())
		}
		terminal.Expect(`RUNNING`)
		terminal.SendKeys("n")
		terminal.Expect(`Suspend`)
		terminal.SendKeys("y")
		terminal.Expect(`SUSPENDED`)
		repeatUntil("s", `(?s)top Widget ×64.*Marked [\d,]+ objects[^.]*Widget`, `(frame +[\d,]+ )`)

		// Most rows of the map contain only Widgets. The slot's pane shows a result when
		// "retained by" is no longer loading.
		terminal.Click(40, 6)
		repeatUntil("\x1b[B", `Widget +age`, `(Slot \d+:\d+ ).*\n.*\n.*(?:retained by –|slot is free)`)
		terminal.SendKeys("\r")
		terminal.Expect(`size 40 B +malloc 0 B +references 1`)
		terminal.Expect(`\.@label +0x[0-9a-f]+ +Label`)

		terminal.SendKeys("b")
		terminal.Expect(`past frames store no objects`)
		terminal.ExpectAbsent(`@label`)
		terminal.SendKeys("s")
		terminal.Expect(`\.@label`)
		terminal.SendKeys("\r")
		terminal.Expect(`Label +age`)
	})
}
