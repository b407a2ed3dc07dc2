package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"

	"gcview/engine/proc"
	"gcview/engine/subprocess"
	"gcview/engine/units"
)

// maxChildCPUFraction identifies a command, such as rake test, that mostly waits for the Ruby
// that it starts.
const maxChildCPUFraction = 0.5

// measureCommand runs cmd to completion.
func (r *runner) measureCommand(ctx context.Context, cmd *exec.Cmd) (*measurement, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.Timeout, fmt.Errorf("%s did not end within the timeout of %v", r.Command[0], r.Timeout))
	defer cancel()
	p, err := subprocess.Start(cmd)
	if err != nil {
		return nil, err
	}
	peakRSS := p.TrackPeakRSS()

	run, hasWorkers, err := r.monitorProgram(ctx, p, cmd.Env)
	switch {
	case p.IsRunning():
		return nil, errors.Join(cmp.Or(context.Cause(ctx), err), p.Terminate())
	case p.Wait() != 0:
		return nil, fmt.Errorf("%s failed (%v)", r.Command[0], p.WaitForState())
	case err != nil:
		return nil, err
	case !hasWorkers && run.Last.WorkerCPUFraction.Value >= maxChildCPUFraction:
		return nil, fmt.Errorf("%s starts another Ruby, which used %s of the CPU time and is not measured; give tune that Ruby's command",
			r.Command[0], units.FormatPercent(run.Last.WorkerCPUFraction.Value))
	}
	recording, err := NewRecording(&run.Run)
	if err := cmp.Or(err, r.checkPauseLog(run.Last.Pauses)); err != nil {
		return nil, err
	}
	recording.RSS, recording.rssAtEnd, recording.continuesAfterEnd = new(peakRSS()), true, false
	recording.CPUTime = new((p.WaitForState().UserTime() + p.WaitForState().SystemTime()).Seconds())
	result := &measurement{
		Recording: recording, hasExtraArenas: run.hasExtraArenas,
		work: measureWork(selectLastHeapRecords(run.Records), recording.RunMetrics, run.Last.Stat.Get("total_freed_objects").Value),
	}
	if hasWorkers {
		result.note = "The program forks workers, whose heaps are not included in these results. " +
			"`gcview tune --load 'CMD' -- SERVER` measures the workers of a server."
	}
	return result, nil
}

// monitorProgram records p until it exits or ctx is done.
func (r *runner) monitorProgram(ctx context.Context, p *subprocess.Program, environment []string) (_ *processRun, hasWorkers bool, _ error) {
	src, err := p.Watch(ctx)
	if err != nil {
		return nil, false, err
	}
	r.prepareSource(src)
	pid := src.PID()
	var workerPoller sync.WaitGroup
	pollerCtx, stopPoller := context.WithCancel(ctx)
	workerPoller.Go(func() { hasWorkers = len(proc.WaitForWorkers(pollerCtx, pid)) > 0 })
	run, err := followProcess(ctx, src, environment, func(proc.Status) {})
	stopPoller()
	workerPoller.Wait()
	return run, hasWorkers, errors.Join(err, src.Close())
}
