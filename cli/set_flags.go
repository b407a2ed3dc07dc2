package cli

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// findSetFlag returns the first of names that is set, or "".
func findSetFlag(cmd *cobra.Command, names ...string) string {
	if index := slices.IndexFunc(names, cmd.Flags().Changed); index >= 0 {
		return names[index]
	}
	return ""
}

// findSetFlagExcept returns the name of a flag that is set and is not one of exceptions, or "".
func findSetFlagExcept(cmd *cobra.Command, exceptions ...string) (name string) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains(exceptions, flag.Name) {
			name = flag.Name
		}
	})
	return name
}
