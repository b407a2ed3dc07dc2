package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"gcview/engine/target"
)

// stdioPath is the path that denotes standard input or output.
const stdioPath = target.StdinPath

func isStdout(path string) bool { return path == "" || path == stdioPath }

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// supportsEscapes reports whether f is a terminal that interprets escape
// sequences, as the UI and progress lines require.
func supportsEscapes(f *os.File) bool { return isTerminal(f) && os.Getenv("TERM") != "dumb" }

// addForceFlag adds --force to cmd.
func addForceFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("force", false, "replace the output file if it exists")
}

// checkOutput returns an error if the result cannot be written to path, so that a
// command can fail early. A device or a pipe is not replaced, so it does not
// require force.
func checkOutput(path string, force bool) error {
	if isStdout(path) {
		return nil
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		probe, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return err
		}
		return errors.Join(probe.Close(), os.Remove(path))
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("cannot write %s: it is a directory", path)
	case info.Mode().IsRegular() && !force:
		return fmt.Errorf("%s exists; use --force to replace it", path)
	}
	return nil
}

// checkOutputAgainstInputs is like checkOutput, but also rejects a path that is the
// same file as one of inputs, even with force.
func checkOutputAgainstInputs(inputs []string, path string, force bool) error {
	if out, err := os.Stat(path); err == nil && out.Mode().IsRegular() && !isStdout(path) {
		for _, input := range inputs {
			in, err := os.Stat(input)
			if input == stdioPath {
				in, err = os.Stdin.Stat()
			}
			if err == nil && os.SameFile(in, out) {
				return fmt.Errorf("%s is the input too; write to another file", path)
			}
		}
	}
	return checkOutput(path, force)
}

// createOutput opens path for incremental writes.
func createOutput(path string, force bool) (io.WriteCloser, error) {
	if isStdout(path) {
		return nopWriteCloser{os.Stdout}, nil
	}
	if err := checkOutput(path, force); err != nil {
		return nil, err
	}
	mode := os.O_CREATE | os.O_EXCL
	if info, err := os.Stat(path); force || err == nil && !info.Mode().IsRegular() {
		mode = os.O_CREATE | os.O_TRUNC
	}
	return os.OpenFile(path, os.O_WRONLY|mode, 0o666)
}

type nopWriteCloser struct{ io.Writer }

func (nopWriteCloser) Close() error { return nil }

// writeOutput writes a complete result to path. If write fails, no partial file
// remains and an existing file is unchanged.
func writeOutput(path string, force bool, write func(io.Writer) error) error {
	old, err := os.Stat(path)
	isNew := err != nil && !isStdout(path)
	if force && err == nil && old.Mode().IsRegular() && !isStdout(path) {
		return replaceFile(path, old.Mode().Perm(), write)
	}
	out, err := createOutput(path, force)
	if err != nil {
		return err
	}
	if err = writeAndClose(out, write); err != nil && isNew {
		return errors.Join(err, os.Remove(path))
	}
	return err
}

func replaceFile(path string, perm fs.FileMode, write func(io.Writer) error) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), tempOutputPrefix)
	if err != nil {
		return err
	}
	if err = errors.Join(temp.Chmod(perm), writeAndClose(temp, write)); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return nil
}

func writeAndClose(out io.WriteCloser, write func(io.Writer) error) error {
	buffered := bufio.NewWriterSize(out, 64<<10)
	err := write(buffered)
	if err == nil {
		err = buffered.Flush()
	}
	return errors.Join(err, out.Close())
}
