package snapshot_test

import (
	"slices"
	"strings"
	"testing"

	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func TestStatKeysMatchRuby(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		for script, got := range map[string][]string{
			"puts GC.stat.keys": snapshot.StatKeys(ruby.Version),
			"puts GC.stat_heap(0).keys if GC.respond_to?(:stat_heap) && RUBY_VERSION > '3.2'": snapshot.PoolKeys(ruby.Version),
		} {
			if expected := strings.Fields(string(ruby.Output(t, nil, "-e", script))); !slices.Equal(got, expected) {
				t.Errorf("%s:\n got %v\nwant %v", script, got, expected)
			}
		}
	})
}
