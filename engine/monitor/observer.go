package monitor

import (
	"context"
	"fmt"
	"strconv"

	"gcview/engine/group"
	"gcview/engine/units"
)

// An observer passes the states of one member to the metrics, the recorder and the
// dumper.
type observer struct {
	*Monitor
	// ctx cancels a dump.
	ctx      context.Context
	pidLabel string
	// recorder is nil without a directory, and while the process is unreadable.
	recorder *recorder
	// pauseCount is the number of pauses already in the histogram.
	pauseCount int64
	// hasLoggedError is true after the first call of logErrorOnce.
	hasLoggedError bool
}

func (m *Monitor) newObserver(ctx context.Context, member *group.Member) group.Observer {
	return &observer{Monitor: m, ctx: ctx, pidLabel: strconv.Itoa(member.PID)}
}

// Observe implements [group.Observer].
func (o *observer) Observe(member *group.Member) {
	if member.Frame == nil {
		o.logErrorOnce(fmt.Sprintf("only the RSS of pid %d can be read: %v", member.PID, member.Err))
		return
	}
	if o.dumper != nil { // This precedes the recorder's writes, which may be slow.
		o.dumper.cgroupTrigger.updateProcess(member)
	}
	o.observePauses(member)
	if o.store == nil {
		return
	}
	if o.recorder == nil {
		o.recorder = newRecorder(o.store, member)
	}
	o.recorder.record(member)
	if o.dumper != nil {
		o.dumper.startIfDue(o.ctx, o.recorder, member)
	}
}

func (o *observer) logErrorOnce(message string) {
	if !o.hasLoggedError {
		o.hasLoggedError = true
		o.options.Log(message)
	}
}

func (o *observer) observePauses(member *group.Member) {
	if member.PauseFailure != "" {
		o.events.pauses.DeleteLabelValues(o.pidLabel)
		o.logErrorOnce(fmt.Sprintf("the pauses of pid %s are not measured: %s", o.pidLabel, member.PauseFailure))
	}
	log := member.Frame.Pauses
	if log == nil {
		return
	}
	histogram := o.events.pauses.WithLabelValues(o.pidLabel)
	for pause := range log.Since(o.pauseCount) {
		histogram.Observe(pause.Duration.Seconds())
	}
	o.pauseCount = log.Count()
}

// Close implements [group.Observer].
func (o *observer) Close(member *group.Member) {
	o.events.pauses.DeleteLabelValues(o.pidLabel)
	if o.dumper != nil {
		o.dumper.cgroupTrigger.removeProcess(member.PID)
	}
	if o.recorder != nil {
		o.recorder.close(member)
	}
	if member.Frame == nil || member.Frame.Exit == nil {
		return
	}
	exit := member.Frame.Exit
	o.events.exits.WithLabelValues(classifyExit(exit)).Inc()
	if rankExit(exit) > 0 {
		o.options.Log(fmt.Sprintf("pid %d %s; its peak RSS was %s", member.PID, DescribeExit(exit), units.FormatBytes(member.PeakRSS)))
		if o.recorder != nil {
			o.options.Log("next: gcview report " + units.QuotePath(o.options.Directory))
		}
	}
}
