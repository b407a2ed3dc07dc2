package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"gcview/engine/profile"
	"gcview/engine/profile/detached"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/units"
	"gcview/views/sanitize"
)

// listEvents prints every event, with its availability if eventSupport is not nil.
func listEvents(eventSupport []profile.EventSupport) error {
	var text strings.Builder
	for i, event := range stacks.ListEvents() {
		fmt.Fprintf(&text, "%-9s %s\n", event, event.Description())
		if i >= len(eventSupport) { // The heap snapshot events are last, and are not probed.
			continue
		}
		notes := eventSupport[i].Notes
		if supportErr := eventSupport[i].Err; supportErr != nil {
			notes = []string{"Not available: " + supportErr.Error() + "."}
		}
		for _, note := range notes {
			fmt.Fprintf(&text, "%9s %s\n", "", sanitize.EscapeLine(note))
		}
	}
	_, err := fmt.Print(text.String())
	return err
}

// runBackgroundAction runs the start, resume, stop, dump or status action for pid.
func (c *profileCommand) runBackgroundAction(pid int) error {
	handler := map[options.Action]func(int) (*detached.State, error){
		options.Start: c.startSampler, options.Resume: c.startSampler,
		options.Stop: detached.Stop, options.Dump: detached.Fetch, options.Status: detached.Fetch,
	}[c.Action]
	state, err := handler(pid)
	switch {
	case c.Action == options.Status && errors.Is(err, detached.ErrNoProfile):
		_, err = fmt.Printf("pid %d is not being profiled.\n", pid)
		return err
	case c.Action == options.Status && errors.Is(err, detached.ErrSuspended):
		_, err = fmt.Printf("%v.\n", err)
		return err
	case err != nil:
		return err
	case c.Action != options.Stop && c.Action != options.Dump:
		return printStatus(state)
	}

	savedOptions := state.Options
	if !c.hasOutputOptions {
		c.File, c.Output = savedOptions.File, savedOptions.Output
	}
	c.Threads, c.Style = c.Threads || savedOptions.Threads, c.Style|savedOptions.Style
	if err = c.checkOutput(pid); err == nil {
		err = c.writeProfile(pid, state.Profile)
	}
	if err != nil {
		return fmt.Errorf("%w (the profile is kept for `gcview profile dump %d`)", err, pid)
	}
	if state.Failure != "" {
		return errors.New("sampling ended early: " + state.Failure)
	}
	return nil
}

func (c *profileCommand) startSampler(pid int) (*detached.State, error) {
	if !isStdout(c.File) && !filepath.IsAbs(c.File) {
		// A later command writes the file, possibly from another working directory.
		dir, err := os.Getwd()
		if err != nil {
			return nil, err
		}
		c.File = filepath.Join(strings.ReplaceAll(dir, "%", "%%"), c.File)
	}
	if c.Action == options.Resume {
		return detached.Resume(pid, c.Options)
	}
	return detached.Start(pid, c.Options)
}

func printStatus(state *detached.State) error {
	var text strings.Builder
	verb := "is being profiled"
	if !state.Running {
		verb = "has a stopped profile"
	}
	fmt.Fprintf(&text, "pid %d %s: %s in %s.\n",
		state.PID, verb, describeProfile(state.Profile), units.FormatSeconds(state.Profile.Duration.Seconds()))
	if state.Failure != "" {
		fmt.Fprintf(&text, "Sampling ended early: %s.\n", sanitize.EscapeLine(state.Failure))
	}
	_, err := fmt.Print(text.String() + formatProfileWarnings(state.Profile))
	return err
}
