package subprocess

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/creack/pty"
	"golang.org/x/term"

	"gcview/engine/proc"
)

const (
	// tailSize is the number of bytes read from the end of the output to find its last
	// lines.
	tailSize = 64 << 10
	// drainTimeout limits the wait for buffered output to reach the file.
	drainTimeout = 200 * time.Millisecond
)

// terminalSize is non-zero because programs divide by the terminal width, or fit
// their output to it.
var terminalSize = pty.Winsize{Rows: 24, Cols: 80}

// A CapturedProgram is a program whose stdout and stderr are written to a private
// file.
//
// Ruby buffers up to 8 KiB of output to a file or pipe, so the program writes to a
// pseudo-terminal. A cat process in its own session copies from that to the file,
// even if gcview exits, and exits when the program does.
type CapturedProgram struct {
	*Program
	// Path is the output file. The caller must remove it.
	Path string
	// waitForRelay waits for cat to exit. Only the first call blocks.
	waitForRelay func()
	// relayDone is closed when cat has exited.
	relayDone <-chan struct{}
}

// StartCaptured starts cmd with no stdin, and captures its output.
func StartCaptured(cmd *exec.Cmd) (_ *CapturedProgram, err error) {
	if err := proc.CheckPlatform(); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "gcview-output-*.log")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err = errors.Join(err, file.Close()); err != nil {
			err = errors.Join(err, os.Remove(file.Name()))
		}
	}()
	c := &CapturedProgram{Path: file.Name()}
	terminal, err := c.startRelay(file)
	if err != nil {
		return nil, fmt.Errorf("cannot capture the output of %s: %w", cmd.Args[0], err)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = nil, terminal, terminal
	c.Program, err = startProcess(cmd, false)
	return c, errors.Join(err, terminal.Close())
}

// startRelay returns a pseudo-terminal whose output is copied to file.
func (c *CapturedProgram) startRelay(file *os.File) (*os.File, error) {
	master, terminal, err := pty.Open()
	if err != nil {
		return nil, err
	}
	cat := exec.Command("sh", "-c", "cat; exec cat >/dev/null") // A full disk must not fail the program's writes.
	cat.Stdin, cat.Stdout, cat.Dir = master, file, "/"
	_, err = term.MakeRaw(int(terminal.Fd())) // Raw mode disables the translation of LF to CRLF.
	if err = errors.Join(err, pty.Setsize(terminal, &terminalSize)); err == nil {
		err = startSession(cat)
	}
	if err = errors.Join(err, master.Close()); err != nil {
		return nil, errors.Join(err, terminal.Close())
	}
	done := make(chan struct{})
	c.relayDone = done
	go func() {
		_ = cat.Wait() // Reading a closed pseudo-terminal returns an error instead of EOF.
		close(done)
	}()
	c.waitForRelay = sync.OnceFunc(func() {
		select {
		case <-done:
		case <-time.After(drainTimeout): // A child of the program still has the terminal open.
		}
	})
	return terminal, nil
}

// IsRunning reports whether the command, or a Ruby that it started in the
// background, is running.
func (c *CapturedProgram) IsRunning() bool { return c.hasRunningProcess() }

// ReadTail returns the last lineCount lines of the output, without ANSI escapes and
// without text overwritten after a carriage return.
func (c *CapturedProgram) ReadTail(lineCount int) []string {
	if !c.IsRunning() {
		c.waitForRelay()
	}
	text, err := readFileTail(c.Path)
	if err != nil {
		return []string{"gcview: " + err.Error()}
	}
	var lines []string
	for line := range strings.Lines(ansi.Strip(text)) {
		line = strings.TrimRight(line, "\r\n")
		lines = append(lines, line[strings.LastIndexByte(line, '\r')+1:])
	}
	return lines[max(0, len(lines)-lineCount):]
}

// ExceedsTail reports whether the file contains, or may still receive, output that
// [CapturedProgram.ReadTail] does not read.
func (c *CapturedProgram) ExceedsTail() bool {
	select {
	case <-c.relayDone:
		info, err := os.Stat(c.Path)
		return err == nil && info.Size() > tailSize
	default:
		return true
	}
}

func readFileTail(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	_, _ = file.Seek(-tailSize, io.SeekEnd) // For a shorter file Seek fails, and the whole file is read.
	text, err := io.ReadAll(io.LimitReader(file, tailSize))
	return string(text), errors.Join(err, file.Close())
}
