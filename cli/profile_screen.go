package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"gcview/engine/heap"
	"gcview/engine/live"
	"gcview/engine/profile"
	"gcview/engine/profile/options"
	"gcview/engine/profile/retained"
	"gcview/engine/profile/stacks"
	"gcview/engine/task"
	"gcview/tui"
)

// profileRefreshInterval is the interval between updates of the Profile screen
// during sampling.
const profileRefreshInterval = time.Second / 2

// newProcessProfiler returns a profiler that samples the Ruby process that pid
// returns.
func newProcessProfiler(pid func() int) tui.Profiler {
	return tui.Profiler{
		Events: slices.DeleteFunc(stacks.ListEvents(), stacks.Event.IsHeapSnapshot),
		Collect: func(ctx context.Context, event stacks.Event, progress task.ProgressFunc, show func(*stacks.Profile)) error {
			ctx, cancel := context.WithTimeout(ctx, defaultProfileDuration)
			defer cancel()
			sampling := options.Default().Sampling
			sampling.Event = event
			session, err := profile.Start(ctx, live.NewPIDFinder(pid()), sampling)
			if err != nil {
				return err
			}
			for {
				select {
				case <-time.After(profileRefreshInterval):
					p := session.Profile()
					show(p)
					progress("", int64(p.Duration), int64(defaultProfileDuration))
				case <-session.Done():
					show(session.Profile())
					return session.Close()
				}
			}
		},
		Save: saveProfile,
	}
}

// newDumpProfileScreen returns a screen that shows the live objects of d by
// retention path or allocation site.
func newDumpProfileScreen(d *heap.Heap) tui.Screen {
	return tui.NewProfileScreen(tui.Profiler{
		Events: retained.ListEvents(d),
		Collect: func(_ context.Context, event stacks.Event, _ task.ProgressFunc, show func(*stacks.Profile)) error {
			return showRetainedProfile(d, event, show)
		},
		Save: saveProfile,
	})
}

func showRetainedProfile(d *heap.Heap, event stacks.Event, show func(*stacks.Profile)) error {
	p, err := retained.BuildProfile(d, event)
	if err == nil {
		show(p)
	}
	return err
}

func saveProfile(path string, write func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists; choose another name", path)
	}
	return writeOutput(path, false, write)
}
