package flame

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/profile"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

const workloadScript = `
class Bakery
  def knead; i = 0; i += 1 while i < 200_000; end
  def bake!; 20_000.times { "loaf" * 9 }; end
end
$stdout.sync = true
puts 0
bakery = Bakery.new
loop { bakery.knead; bakery.bake! }`

// profileWorkload profiles workloadScript until both methods and the collector have
// been sampled.
func profileWorkload(t *testing.T, ruby rubytest.Ruby) *stacks.Profile {
	t.Helper()
	program := tracertest.Start(t, ruby.Command(t.Context(), "-e", workloadScript))
	program.ReadLine()
	sampling := options.Default().Sampling
	sampling.Interval = int64(time.Millisecond)
	session, err := profile.Start(t.Context(), live.NewPIDFinder(program.Pid), sampling)
	if err != nil {
		t.Fatal(err)
	}
	isComplete := func(p *stacks.Profile) bool {
		samples, _ := p.Sum()
		return samples >= 200 && sumGCTotal(p) > 0 && slices.ContainsFunc(p.Frames, func(f stacks.Frame) bool { return f.Name == "knead" })
	}
	for deadline := time.Now().Add(time.Minute); !isComplete(session.Profile()) && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
	}
	if err := session.Close(); err != nil {
		t.Fatal(err)
	}
	return session.Profile()
}

func TestExternalToolsParseProfilesOfEachRuby(t *testing.T) {
	t.Parallel()
	jfr, goTool, browser := requireTool(t, "jfr"), requireTool(t, "go"), openBrowser(t).ctx
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		p := profileWorkload(t, ruby)
		samples, _ := p.Sum()

		printed := runTool(t, jfr, "print", "--stack-depth", "2048", saveProfile(t, p, "p.jfr", ""))
		if got := strings.Count(printed, "jdk.ExecutionSample {"); int64(got) != samples {
			t.Errorf("jfr printed %d samples, expected %d", got, samples)
		}
		assertMatches(t, printed, `Bakery.knead\(\) line: 3\n`, `Bakery.bake!\(\) line: 4\n`)
		assertMatches(t, runTool(t, goTool, "tool", "pprof", "-top", "-lines", saveProfile(t, p, "p.pb.gz", "samples")),
			fmt.Sprintf(`of %d total`, samples), `Bakery#knead -e:3\n`, `Bakery#bake! -e:4\n`)

		b := browserTab{t, browser}
		b.openFile(saveProfile(t, p, "p.svg", ""))
		widths := fmt.Sprintf("[%s, %s].map((g) => Math.round(g.children[1].getBoundingClientRect().width))",
			buildFindExpression("#frames g", "Bakery#knead"), buildFindExpression("#frames g", "Bakery#bake!"))
		b.clickElement(buildFindExpression("#frames g", "Bakery#knead"))
		b.assertEvaluatesTo(widths, "1180,0")
		b.openFile(saveProfile(t, p, "p.html", ""))
		b.assertEvaluatesTo(buildFindExpression("li", "Bakery#knead")+".hidden", "false")
		b.clickElement(buildFindExpression("li", "<main>"))
		b.assertEvaluatesTo(buildFindExpression("li", "Bakery#knead")+".hidden", "true")
	})
}
