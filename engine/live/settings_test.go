package live

import (
	"maps"
	"strconv"
	"testing"

	"gcview/engine/collector"
	"gcview/engine/rubytest"
)

func TestSettingsAreReadAfterProcessTitleChange(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		// expected assigns a distinct non-default value to each variable of this version.
		policy := mustSucceed(collector.LookupPolicy(ruby.Version))(t)
		expected, environment := map[string]string{}, []string(nil)
		for name, value := range policy.ResolveValues(nil) {
			if value < 100 && value != 0 {
				value += 0.03125
			} else {
				value += float64(20_000 + len(expected))
			}
			expected[name] = strconv.FormatFloat(value, 'f', -1, 64)
		}
		expected["RUBY_GC_MALLOC_LIMIT"] = "20m"
		delete(expected, "RUBY_GC_HEAP_FREE_SLOTS")
		for name, value := range expected {
			environment = append(environment, name+"="+value)
		}
		w := startFixture(t, ruby, environment...)
		checkSettingsAfter := func(code string) {
			t.Helper()
			w.runCode(code)
			if source := w.attach().Snapshot().Source; !maps.Equal(source.Settings, expected) || source.SettingsUnknown {
				t.Errorf("after %s the source is %+v, expected the settings %v", code, source, expected)
			}
		}
		checkSettingsAfter("nil")
		checkSettingsAfter(`$0 = "puma: cluster worker 0: " * 8`)
		// Changes to ENV do not affect the collector's settings.
		checkSettingsAfter(`ENV["RUBY_GC_HEAP_FREE_SLOTS"] = "9999"; ENV["RUBY_GC_HEAP_GROWTH_FACTOR"] = "3"`)
		expected["RUBY_GC_MALLOC_LIMIT"] = strconv.Itoa(20 << 20)
		checkSettingsAfter("ENV.clear")
	})
}

func TestSettingsAreReadAfterTitleOverwritesEnvironment(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t), "RUBY_GC_HEAP_GROWTH_FACTOR=1.25")
	w.runCode(`$0 = "a=b " * 200`)
	expected := map[string]string{"RUBY_GC_HEAP_GROWTH_FACTOR": "1.25"}
	if settings := w.attach().Snapshot().Source.Settings; !maps.Equal(settings, expected) {
		t.Errorf("the settings are %v, expected %v", settings, expected)
	}
}
