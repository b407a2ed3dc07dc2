package tui

import (
	"context"
	"errors"
	"fmt"
	"image"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/analysis"
	"gcview/engine/task"
	"gcview/engine/tune"
	"gcview/keys"
	"gcview/views/canvas"
	"gcview/views/tuning"
)

// tuneScreen searches GC settings for the recorded collections. It runs no program.
type tuneScreen struct {
	readRun func(context.Context) (*analysis.Run, error)
	// maxRSS is the memory limit in bytes, or 0 for the default limit.
	maxRSS int64

	result *tune.Result
	view   tuning.Screen
	isBusy bool
	// lastErr is the error of the last search.
	lastErr error
}

// NewTuneScreen returns the Tune screen for the run that read returns. If read is
// nil, it uses the records of the displayed snapshot.
func NewTuneScreen(read func(context.Context) (*analysis.Run, error)) Screen {
	return &tuneScreen{readRun: read}
}

func (s *tuneScreen) Keys() keys.Group { return keys.TuneGroup }

func (s *tuneScreen) OnEnter(h Host) {
	if s.result == nil && s.lastErr == nil && !s.isBusy {
		job := s.newSearchJob(h, tune.Options{})
		job.AutoStarted = true
		h.StartJob(job)
	}
}

func (s *tuneScreen) startSearch(h Host, o tune.Options) { h.StartJob(s.newSearchJob(h, o)) }

func (s *tuneScreen) newSearchJob(h Host, o tune.Options) Job {
	var result *tune.Result
	run := new(analysis.Run)
	run.Add(h.Snapshot())
	s.isBusy = true
	return Job{
		Title: "Tuning",
		Run: func(ctx context.Context, progress task.ProgressFunc) (err error) {
			if s.readRun != nil {
				if run, err = s.readRun(ctx); err != nil {
					return err
				}
			}
			recording, err := tune.NewRecording(run)
			if err == nil {
				o.Progress = progress
				result, err = tune.Predict(ctx, recording, o)
			}
			return err
		},
		OnDone: func(err error) {
			if s.isBusy = false; !errors.Is(err, context.Canceled) {
				s.lastErr = err
			}
			if err == nil {
				s.result, s.maxRSS = result, o.MaxRSS
				s.view.TopRow, s.view.Cursor = 0, tuning.FindFirstCandidateRow(result)+max(0, slices.IndexFunc(result.Candidates, result.IsRecommended))
			}
		},
	}
}

func (s *tuneScreen) HandleKey(h Host, press tea.KeyPressMsg) bool {
	switch {
	case !keys.TuneGroup.Contains(press):
		return s.result != nil && s.handleScrollKey(press)
	case s.isBusy:
		h.ShowMessage("Tuning is in progress. Press esc to cancel it.")
	case keys.RepeatSearch.Matches(press):
		s.startSearch(h, tune.Options{MaxRSS: s.maxRSS})
	case keys.PredictSettings.Matches(press):
		h.ShowPrompt(Prompt{Label: "Settings", Text: "RUBY_GC_", OnAccept: func(text string) { s.predictSettings(h, text) }})
	case keys.SetMaxRSS.Matches(press):
		h.ShowPrompt(Prompt{Label: "Max RSS", OnAccept: func(text string) { s.applyMaxRSS(h, text) }})
	}
	return true
}

// handleScrollKey scrolls the summary on page up and page down, and otherwise moves
// the row cursor.
func (s *tuneScreen) handleScrollKey(press tea.KeyPressMsg) bool {
	if !keys.PageUp.Matches(press) && !keys.PageDown.Matches(press) {
		return NavigateList(&s.view.ListState, press)
	}
	lines, _ := getRowDelta(press, s.view.Height-1)
	s.view.TopRow += lines
	return true
}

func (s *tuneScreen) predictSettings(h Host, text string) {
	set := tune.Env{}
	for assignment := range strings.FieldsSeq(text) {
		name, value, ok := strings.Cut(assignment, "=")
		if !ok {
			h.ShowError(fmt.Errorf("a setting is NAME=VALUE, not %q", assignment))
			return
		}
		set[name] = value
	}
	s.startSearch(h, tune.Options{FixedSettings: set, MaxRSS: s.maxRSS})
}

// applyMaxRSS starts a search with the memory limit in text, or with the default
// limit if text is empty.
func (s *tuneScreen) applyMaxRSS(h Host, text string) {
	size, err := tune.ParseMaxRSS(text)
	if err != nil && text != "" {
		h.ShowError(err)
		return
	}
	s.startSearch(h, tune.Options{MaxRSS: size})
}

func (s *tuneScreen) HandleClick(_ Host, point image.Point) { s.view.SelectRowAt(point) }

func (s *tuneScreen) Draw(_ Host, c canvas.Canvas) {
	switch {
	case s.result != nil:
		s.view.Draw(c, s.result)
	case s.isBusy:
		c.DrawPane("Settings", "", false).DrawNotice("Fitting a model to the recorded collections, and searching settings…")
	case s.lastErr == nil:
		c.DrawPane("Settings", "", false).DrawNotice("Press " + keys.RepeatSearch.Help().Key + " to search settings.")
	default:
		c.DrawPane("Settings", "", false).DrawNotice("No result: " + s.lastErr.Error() + ". Press " + keys.RepeatSearch.Help().Key + " to try again.")
	}
}
