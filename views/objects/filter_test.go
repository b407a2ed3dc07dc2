package objects

import (
	"context"
	"strconv"
	"testing"
)

func newNumberedLevel(rowCount int) *Level {
	l := newList("Rows", "", []string{"name"}, make([]struct{}, rowCount), func(struct{}) Row { return Row{} })
	l.rowName = func(i int) string { return "Row " + strconv.Itoa(i) + "." }
	return &Level{lists: []*list{l}}
}

func TestFilterMatchesLastRowForAnyListSize(t *testing.T) {
	for _, rowCount := range []int{1, searchBatchSize, searchBatchSize + 1, 150_000} {
		l := newNumberedLevel(rowCount)
		if s := l.SetFilter("rOW " + strconv.Itoa(rowCount-1) + "."); s != nil {
			s.Finish(s.Run(t.Context(), func(string, int64, int64) {}))
		}
		if got := l.currentList().filter.matches; len(got) != 1 || got[0] != rowCount-1 {
			t.Errorf("of %d rows, %v match", rowCount, got)
		}
	}
}

func TestOnlyLatestCompletedSearchIsApplied(t *testing.T) {
	l := newNumberedLevel(10 * searchBatchSize)
	older, newer := l.SetFilter("1"), l.SetFilter("12")
	newer.Finish(newer.Run(t.Context(), func(string, int64, int64) {}))
	older.Finish(older.Run(t.Context(), func(string, int64, int64) { t.Error("a superseded search continued") }))

	ctx, cancel := context.WithCancel(t.Context())
	cancelled := l.SetFilter("123")
	cancelled.Finish(cancelled.Run(ctx, func(string, int64, int64) { cancel() }))
	if l.Filter() != "12" || l.currentList().pendingSearch != nil {
		t.Errorf("the filter is %q, and %+v is pending", l.Filter(), l.currentList().pendingSearch)
	}
}
