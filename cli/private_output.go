package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"gcview/engine/proc"
)

// privateMode is the mode of a file that can contain secrets.
const privateMode = 0o600

// selectOutputWriter returns [writePrivateOutput] for a result that may contain secrets,
// and otherwise [writeOutput].
func selectOutputWriter(hasSecrets bool) func(path string, force bool, write func(io.Writer) error) error {
	if hasSecrets {
		return writePrivateOutput
	}
	return writeOutput
}

// writePrivateOutput is like [writeOutput], for a heap dump or other large,
// sensitive output. The file is created with privateMode before write is called,
// and is renamed to path only when complete.
func writePrivateOutput(path string, force bool, write func(io.Writer) error) (err error) {
	if isStdout(path) {
		return writeAndClose(nopWriteCloser{proc.LimitToFreeMemory(os.Stdout, "standard output")}, write)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return writeOutput(path, force, write)
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	file, err := createTempOutput(filepath.Dir(path))
	if err != nil {
		return err
	}
	// The umask may have cleared the owner's bits.
	if err = file.Chmod(privateMode); err == nil {
		err = writeAndClose(nopWriteCloser{proc.LimitToFreeMemory(file.File, path)}, write)
	}
	if err == nil {
		err = checkOutput(path, force) // Another program may have created path since the first check.
	}
	if err == nil && file.path == "" {
		err = file.link(filepath.Dir(path))
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.path, path)
	}
	if err != nil && file.path != "" {
		err = errors.Join(err, os.Remove(file.path))
	}
	return err
}

const tempOutputPrefix = ".gcview-"

// A tempOutput is an incomplete output file. path is "" until an unnamed file is
// linked into a directory.
type tempOutput struct {
	*os.File
	path string
}

func createNamedTempOutput(directory string) (*tempOutput, error) {
	file, err := os.CreateTemp(directory, tempOutputPrefix)
	if err != nil {
		return nil, err
	}
	return &tempOutput{file, file.Name()}, nil
}
