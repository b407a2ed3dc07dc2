package objects

import (
	"context"
	"strings"
	"sync/atomic"

	"gcview/engine/task"
)

// A Search finds the rows of a list whose name contains text, ignoring case.
type Search struct {
	list    *list
	text    string
	matches []int
	// superseded is true if a newer filter has been set.
	superseded atomic.Bool
}

// searchBatchSize is the number of rows searched per batch, which takes about 1 ms.
const searchBatchSize = 2000

// Filter returns the filter text of the current list.
func (l *Level) Filter() string {
	if filter := l.currentList().filter; filter != nil {
		return filter.text
	}
	return ""
}

// SetFilter filters the current list. If the list has more than searchBatchSize
// rows, it returns a Search on which the caller must call Run and then Finish.
func (l *Level) SetFilter(text string) *Search {
	list := l.currentList()
	if list.pendingSearch != nil {
		list.pendingSearch.superseded.Store(true)
	}
	if text == "" {
		list.filter, list.pendingSearch, list.cursor.Cursor = nil, nil, 0
		return nil
	}
	s := &Search{list: list, text: text}
	if list.pendingSearch = s; list.rowCount > searchBatchSize {
		return s
	}
	s.scanBatch(0)
	s.Finish(nil)
	return nil
}

// Run performs the search. It may be called on any goroutine.
func (s *Search) Run(ctx context.Context, progress task.ProgressFunc) error {
	for first := 0; first < s.list.rowCount && !s.superseded.Load() && ctx.Err() == nil; first += searchBatchSize {
		progress("", int64(first), int64(s.list.rowCount))
		s.scanBatch(first)
	}
	return ctx.Err()
}

func (s *Search) scanBatch(first int) {
	text := strings.ToLower(s.text)
	for i := first; i < min(first+searchBatchSize, s.list.rowCount); i++ {
		if strings.Contains(strings.ToLower(s.list.rowName(i)), text) {
			s.matches = append(s.matches, i)
		}
	}
}

// Finish applies the result, unless err is not nil or the search was superseded.
func (s *Search) Finish(err error) {
	if s.list.pendingSearch != s {
		return
	}
	if s.list.pendingSearch = nil; err == nil {
		s.list.filter, s.list.cursor.Cursor = s, 0
	}
}
