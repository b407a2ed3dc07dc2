package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"time"

	"gcview/engine/subprocess"
	"gcview/engine/task"
)

const (
	// scanInterval is the interval between checks of the server's and the load's processes.
	scanInterval = 50 * time.Millisecond
	// maxAllocationDeviation is the relative difference between the allocations of two
	// loads above which they are considered to do different amounts of work.
	maxAllocationDeviation = 0.02
)

// measureServer starts cmd, waits until it is ready, measures it during the load, and stops
// it.
func (r *runner) measureServer(ctx context.Context, cmd *exec.Cmd) (_ *measurement, err error) {
	if r.ReadyURL != "" && requestReadyURL(ctx, r.ReadyURL) == nil {
		return nil, fmt.Errorf("%s already answers before the server has been started; stop the server that is running, or use another port", redactURL(r.ReadyURL))
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	server, err := subprocess.StartSession(cmd)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	if err := r.waitUntilReady(ctx, server); err != nil {
		return nil, err
	}

	cluster := newClusterMonitor(r, server, cmd.Env)
	defer cluster.stopFollowers()
	if err := cluster.attachNewProcesses(ctx); err != nil {
		return nil, err
	}
	if len(cluster.isAttached) == 0 {
		return nil, fmt.Errorf("%s is ready, but neither it nor any of its descendants is a Ruby", r.Command[0])
	}
	if err := r.runLoad(ctx, cluster); err != nil {
		return nil, err
	}
	result, allocationCount, err := cluster.finishMeasurement()
	if err != nil {
		return nil, err
	}
	r.referenceAllocationCount = cmp.Or(r.referenceAllocationCount, allocationCount)
	result.scaleCosts(divideOr(float64(r.referenceAllocationCount), float64(allocationCount), 1))
	return result, nil
}

// scaleCosts multiplies the work and the times by factor. A load that runs for a fixed time
// sends more requests to a faster server, so only costs per allocation are comparable.
func (m *measurement) scaleCosts(factor float64) {
	if math.Abs(factor-1) <= maxAllocationDeviation {
		return
	}
	m.work, m.CPUTime = workCounts{}.addScaledCounts(m.work, factor), new(*m.CPUTime*factor)
	if m.GCTime != nil {
		m.GCTime = new(*m.GCTime * factor)
	}
	m.note = "The load's allocations differ between runs, so GC time and CPU time are scaled to those of the first run."
}

// runLoad runs the load command to completion, and meanwhile attaches to new workers.
func (r *runner) runLoad(ctx context.Context, cluster *clusterMonitor) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.Timeout, fmt.Errorf("the load did not end within the timeout of %v", r.Timeout))
	defer cancel()
	cmd := exec.Command("/bin/sh", "-c", r.LoadCommand)
	cmd.Stdout, cmd.Stderr = r.Output, r.Output
	load, err := subprocess.StartSession(cmd)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, load.Stop()) }()

	// The last iteration follows the load's exit by one interval, in which a server crash
	// that caused the exit becomes visible.
	for isRunning := true; isRunning; {
		isRunning = load.IsRunning()
		load.ListMembers()
		if task.Sleep(ctx, scanInterval) != nil {
			return context.Cause(ctx)
		}
		if !cluster.server.IsRunning() {
			return fmt.Errorf("%s exited during the load (%v)", r.Command[0], cluster.server.WaitForState())
		}
		if err := cluster.attachNewProcesses(ctx); err != nil {
			return err
		}
	}
	switch {
	case load.Wait() == 0:
		return nil
	case r.ReadyURL == "":
		return fmt.Errorf("the load failed (%v); if the server was still starting, pass --ready URL", load.WaitForState())
	default:
		return fmt.Errorf("the load failed (%v)", load.WaitForState())
	}
}
