package engine

import (
	"context"
	"errors"
)

// A PauseMeter measures the GC pauses of a running process into
// [snapshot.Snapshot.Pauses]. That slows the process, so it is off by default.
type PauseMeter interface {
	// SetPauseMeasurement starts or stops the measurement. Earlier pauses are kept.
	SetPauseMeasurement(enabled bool)
	IsMeasuringPauses() bool
}

var (
	errNoPauseMeter    = errors.New("only a running process has a pause measurement to turn on or off")
	errPausesAfterExit = errors.New("cannot measure pauses: the process has exited")
)

// TogglePauseMeasurement starts or stops the measurement of GC pauses.
func TogglePauseMeasurement(_ context.Context, d *Driver) error {
	meter := d.capabilities.PauseMeter
	switch {
	case meter == nil:
		return errNoPauseMeter
	case d.status.Ended:
		return errPausesAfterExit
	}
	meter.SetPauseMeasurement(!meter.IsMeasuringPauses())
	d.status.Note = &Note{Text: "Pause measurement is off."}
	if meter.IsMeasuringPauses() {
		d.status.Note.Text = "Pause measurement is on. The Pauses screen shows them, and the overhead."
	}
	return nil
}
