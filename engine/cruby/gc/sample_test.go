package gc

import (
	"slices"
	"testing"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

func TestEveryVersionHasLayout(t *testing.T) {
	t.Parallel()
	var versions []string
	for _, offsets := range layout.All {
		versions = append(versions, offsets.Version)
		s := &Sample{Layout: offsets, Raw: make(proc.Struct, offsets.Size)}
		for i := range s.Raw {
			s.Raw[i] = byte(i*i/7) | 1
		}
		s.PageCount = 1
		for _, v := range append(s.BuildStats(), s.BuildPoolStats(0)...) {
			if v.Count == 0 {
				t.Errorf("%s has no offset in layout %s", v.Name, offsets.Version)
			}
		}
	}
	if !slices.Equal(versions, snapshot.Versions) {
		t.Errorf("there are layout.All for %v, expected %v", versions, snapshot.Versions)
	}
}
