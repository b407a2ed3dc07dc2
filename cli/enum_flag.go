package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// An enumValue is a flag value restricted to a fixed set of strings.
type enumValue struct {
	value   string
	allowed []string
}

// addEnumFlag adds a flag that accepts one of allowed. The default is allowed[0].
func addEnumFlag(cmd *cobra.Command, name, usage string, allowed ...string) *string {
	c := &enumValue{value: allowed[0], allowed: allowed}
	cmd.Flags().Var(c, name, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)))
	return &c.value
}

func (c *enumValue) String() string { return c.value }

func (c *enumValue) Type() string { return strings.Join(c.allowed, "|") }

func (c *enumValue) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("choose one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}
