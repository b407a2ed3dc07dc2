package monitor

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"gcview/engine/dump"
	"gcview/engine/extract"
	"gcview/engine/proc"
	"gcview/engine/proc/capture"
	"gcview/engine/proc/reexec"
)

// DumpEntryPoint writes a compressed heap dump to standard output, and a dumpResult to
// standard error. Its arguments are the pid, its start ticks and the maximum pause.
var DumpEntryPoint = reexec.EntryPoint{Name: "gcview-dump", Main: func(args []string) {
	pause, err := writeDump(os.Stdout, args)
	result := dumpResult{Pause: pause.Seconds()}
	if _, isPauseError := errors.AsType[*capture.PauseError](err); isPauseError {
		err = fmt.Errorf("%w; raise it with --max-pause", err)
	}
	if err != nil {
		result.Error = err.Error()
	}
	_ = json.MarshalWrite(os.Stderr, result, jsontext.AllowInvalidUTF8(true)) // The monitor treats a missing result as a failure.
}}

type dumpResult struct {
	// Pause is in seconds.
	Pause float64
	Error string
}

func writeDump(out io.Writer, args []string) (pause time.Duration, err error) {
	if len(args) != 3 {
		return 0, fmt.Errorf("got %d arguments, expected 3", len(args))
	}
	pid, pidErr := strconv.Atoi(args[0])
	maxPause, pauseErr := time.ParseDuration(args[2])
	if err := errors.Join(pidErr, pauseErr); err != nil {
		return 0, err
	}
	if !(proc.Identity{PID: pid, StartTicks: args[1]}).IsRunning() {
		return 0, proc.ErrExited
	}
	err = dump.CompressForPath(out, dumpNameFormat, func(w io.Writer) error {
		result, err := extract.FromProcess(context.Background(), pid, extract.Options{Dump: w, SkipGraph: true, MaxPause: maxPause})
		if err == nil {
			pause = result.Pause
		}
		return err
	})
	return pause, err
}
