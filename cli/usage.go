package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"
)

// writeUsage writes the part of --help that follows the description. Cobra's default
// would print --name[=true|false] for a boolean flag, and would not wrap descriptions.
func writeUsage(cmd *cobra.Command) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Usage:\n  %s\n", cmd.UseLine())
	subcommands := listVisibleCommands(cmd)[1:]
	if len(subcommands) > 0 {
		fmt.Fprintf(&text, "  %s COMMAND\n", cmd.CommandPath())
	}
	if cmd.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", cmd.Example)
	}
	if len(subcommands) > 0 {
		text.WriteString("\nCommands:\n")
		for _, subcommand := range subcommands {
			text.WriteString(formatUsageRow(subcommand.Name(), subcommand.Short, commandColumnWidth))
		}
	}
	text.WriteString("\nFlags:\n")
	writeFlag := func(synopsis, usage string) {
		if strings.HasPrefix(synopsis, "--") { // Long names are aligned.
			synopsis = "    " + synopsis
		}
		text.WriteString(formatUsageRow(synopsis, usage, flagColumnWidth))
	}
	visitFlags(cmd, writeFlag)
	writeFlag("-h, --help", "print this help")
	if len(subcommands) > 0 {
		fmt.Fprintf(&text, "\n%s COMMAND --help describes a command.\n", cmd.CommandPath())
	}
	_, err := io.WriteString(cmd.OutOrStderr(), text.String())
	return err
}

// The width of a row of --help, and those of its first column including the margins.
const usageWidth, commandColumnWidth, flagColumnWidth = 80, 14, 27

// formatUsageRow returns term and its wrapped description, which starts at termWidth: on
// the next line if term is too long.
func formatUsageRow(term, description string, termWidth int) string {
	row, lineBreak := fmt.Sprintf("%-*s", termWidth, "  "+term+"  "), "\n"+strings.Repeat(" ", termWidth)
	if len(row) > termWidth {
		row = "  " + term + lineBreak
	}
	// Wordwrap would break a line after any hyphen, such as those of a flag's name.
	const nonBreakingHyphen = "\u2011"
	wrapped := ansi.Wordwrap(strings.ReplaceAll(description, "-", nonBreakingHyphen), usageWidth-termWidth, "")
	return row + strings.NewReplacer(nonBreakingHyphen, "-", "\n", lineBreak).Replace(wrapped) + "\n"
}
