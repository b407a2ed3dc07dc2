package tui

import (
	"cmp"
	"image"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/overview"
	"gcview/keys"
	"gcview/views"
	"gcview/views/canvas"
	"gcview/views/top"
)

// A topScreen is the table of processes.
type topScreen struct {
	overlay
	view   top.View
	footer views.FooterCache
}

// topHelpGroups lists only the keys that apply to the table.
var topHelpGroups = []keys.Group{
	keys.TopGroup,
	{Title: keys.NavigationGroup.Title, Bindings: []keys.Binding{keys.Up, keys.Down, keys.PageUp, keys.PageDown, keys.Home, keys.End, keys.Escape}},
	{Title: keys.GeneralGroup.Title, Bindings: []keys.Binding{keys.ToggleMouse, keys.Suspend, keys.Help, keys.Quit}},
}

// handleKey reports whether press applies to the table itself.
func (s *topScreen) handleKey(press tea.KeyPressMsg) bool {
	query := s.view.GetQuery()
	sortMetric := cmp.Or(query.SortMetric, overview.MetricPID)
	switch {
	case s.interceptKey(press), NavigateList(&s.view.ListState, press):
	case keys.Help.Matches(press):
		s.dialog = &pagerDialog{drawPage: func(p *views.Pager, c canvas.Canvas) { p.DrawHelp(c, topHelpGroups, nil) }}
	case keys.FilterProcesses.Matches(press):
		s.ShowPrompt(Prompt{Label: "Filter", Text: query.Filter, OnChange: s.setFilter})
	case keys.Escape.Matches(press) && query.Filter != "":
		s.setFilter("")
	case keys.NextSortColumn.Matches(press):
		s.view.SetQuery(overview.Query{Filter: query.Filter, SortMetric: cycleItem(overview.Metrics, sortMetric, 1)})
	case keys.ReverseSort.Matches(press):
		s.view.SetQuery(overview.Query{Filter: query.Filter, SortMetric: sortMetric, IsReversed: !query.IsReversed})
	case keys.ToggleArguments.Matches(press):
		s.view.ShowsArguments = !s.view.ShowsArguments
	default:
		return false
	}
	return true
}

func (s *topScreen) setFilter(filter string) {
	query := s.view.GetQuery()
	query.Filter = filter
	s.view.SetQuery(query)
}

func (s *topScreen) handleMouse(mouse tea.Mouse) {
	if direction, isWheel := wheelKeys[mouse.Button]; isWheel {
		s.handleKey(tea.KeyPressMsg{Code: direction})
	} else if mouse.Button == tea.MouseLeft && s.dialog == nil {
		s.view.SelectRowAt(image.Pt(mouse.X, mouse.Y))
	}
}

// draw draws the screen. exitKeys are the last hints of the footer.
func (s *topScreen) draw(c canvas.Canvas, exitKeys ...keys.Binding) {
	body, footer := c.SubCanvas(0, 0, c.W, c.H-2), c.SubCanvas(1, c.H-2, c.W-2, 2)
	s.view.Draw(body)
	if s.message.Text != "" {
		views.DrawMessage(c.SubCanvas(0, 0, c.W, c.H-1), s.message.Style, s.message.Text)
	}
	s.footer.Draw(footer.RowsFrom(1), keys.TopGroup.Bindings, exitKeys...)
	if s.dialog != nil {
		s.dialog.draw(body, footer)
	}
}
