//go:build !linux

package cli

import (
	"errors"
)

func createTempOutput(directory string) (*tempOutput, error) { return createNamedTempOutput(directory) }

func (*tempOutput) link(string) error { return errors.ErrUnsupported }
