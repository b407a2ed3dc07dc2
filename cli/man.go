package cli

import (
	"cmp"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// readVersion returns the module version from the binary's build information: a tag
// or a pseudo-version.
func readVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Short:   "Print the manual page",
		Example: "  gcview man | man -l -",
		Args:    wrapUsageErrors(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return writeOutput(stdioPath, false, func(w io.Writer) error {
				_, err := w.Write(md2man.Render([]byte(buildManual(cmd.Root()))))
				return err
			})
		},
	}
}

// buildManual returns the help of every command as one Markdown document.
func buildManual(root *cobra.Command) string {
	var page strings.Builder
	fmt.Fprintf(&page, "# GCVIEW 1 \"\" \"gcview %s\"\n\n## NAME\n\ngcview - %s\n\n## SYNOPSIS\n\n", root.Version, root.Short)
	for _, cmd := range listVisibleCommands(root) {
		fmt.Fprintf(&page, "`%s`\n\n", cmd.UseLine())
	}
	page.WriteString("## DESCRIPTION\n\n")
	writeCommandHelp(&page, root)
	page.WriteString("## COMMANDS\n\n")
	for _, cmd := range listVisibleCommands(root)[1:] {
		fmt.Fprintf(&page, "### %s\n\n", cmd.CommandPath())
		writeCommandHelp(&page, cmd)
	}
	page.WriteString("## EXIT STATUS\n\n0 when done, 1 on failure, 2 on bad usage, and 3 if diff exceeds a limit. With a command, that command's own.\n")
	return page.String()
}

// listVisibleCommands returns root and its subcommands that are not hidden.
func listVisibleCommands(root *cobra.Command) []*cobra.Command {
	commands := []*cobra.Command{root}
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			commands = append(commands, cmd)
		}
	}
	return commands
}

// markdownEscaper escapes Markdown metacharacters.
var markdownEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "`", "\\`")

func writeCommandHelp(page *strings.Builder, cmd *cobra.Command) {
	text := cmp.Or(cmd.Long, cmd.Short)
	for paragraph := range strings.SplitSeq(strings.TrimSpace(text), "\n\n") {
		// A paragraph with indented lines is preformatted.
		if strings.Contains("\n"+paragraph, "\n  ") {
			fmt.Fprintf(page, "```\n%s\n```\n\n", paragraph)
		} else {
			page.WriteString(markdownEscaper.Replace(paragraph) + "\n\n")
		}
	}
	visitFlags(cmd, func(synopsis, usage string) {
		fmt.Fprintf(page, "`%s`\n: %s\n\n", synopsis, markdownEscaper.Replace(usage))
	})
	if cmd.Example != "" {
		fmt.Fprintf(page, "For example:\n\n```\n%s\n```\n\n", cmd.Example)
	}
}

// visitFlags calls visit with the synopsis and usage of each visible local flag of
// cmd.
func visitFlags(cmd *cobra.Command, visit func(synopsis, usage string)) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		synopsis := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			synopsis = "-" + flag.Shorthand + ", " + synopsis
		}
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		visit(synopsis, usage)
	})
}
