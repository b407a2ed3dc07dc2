package cli

import (
	"github.com/spf13/cobra"

	"gcview/engine"
	"gcview/engine/task"
	"gcview/views/report"
	"gcview/views/sanitize"
)

func listWarnings(src engine.Source) []task.Warning {
	if reporter := src.Capabilities().WarningReporter; reporter != nil {
		return reporter.Warnings()
	}
	return nil
}

// printWarnings prints up to maxWarningCount warnings on standard error.
func printWarnings(cmd *cobra.Command, warnings []task.Warning) {
	const maxWarningCount = 10
	for _, warning := range warnings[:min(len(warnings), maxWarningCount)] {
		cmd.PrintErrln("gcview: warning:", sanitize.EscapeLine(report.FormatWarning(warning)))
	}
	if len(warnings) > maxWarningCount {
		cmd.PrintErrf("gcview: warning: and %d more problems\n", len(warnings)-maxWarningCount)
	}
}
