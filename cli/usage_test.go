package cli

import (
	"strings"
	"testing"
)

func TestUsageListsEveryFlagPlainlyWithinWidth(t *testing.T) {
	t.Parallel()
	for _, cmd := range listVisibleCommands(newRootCommand()) {
		var output strings.Builder
		cmd.SetOut(&output)
		if err := cmd.Usage(); err != nil {
			t.Fatal(err)
		}
		_, flags, _ := strings.Cut(output.String(), "\nFlags:\n")
		for line := range strings.SplitSeq(flags, "\n") {
			if isSynopsis := len(strings.Fields(line)) <= 3; strings.Contains(line, "true|false") || len(line) > usageWidth && !isSynopsis {
				t.Errorf("%s: the line %q is too long, or shows the values of a boolean", cmd.Name(), line)
			}
		}
		unwrapped := strings.Join(strings.Fields(flags), " ")
		visitFlags(cmd, func(synopsis, usage string) {
			if !strings.Contains(unwrapped, synopsis+" "+usage) {
				t.Errorf("%s: the help lacks %q:\n%s", cmd.Name(), synopsis+" "+usage, flags)
			}
		})
	}
}
