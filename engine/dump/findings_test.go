package dump

import (
	"strings"
	"testing"

	"gcview/engine/rubytest"
)

func TestFindingsIncludeClassName(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		r := runRuby(t, ruby, `
require "strscan"
class Row
  def initialize(order) order.each { |name| instance_variable_set(name, 1) } end
end
NAMES = (1..8).map { |i| :"@column#{i}" }
$ordered = Array.new(2000) { Row.new(NAMES) }
gc_and_dump
$scanners = Array.new(12_000) { StringScanner.new("") }
$shuffled = NAMES.permutation.first(2000).map { |order| Row.new(order.reverse) }
gc_and_dump
puts $scanners.count { |o| !ObjectSpace.dump(o).include?("wb_protected") }
puts $shuffled.count { |o| ObjectSpace.dump(o).include?("complex_shape") }
`)
		if findings := r.analyzeDump(0).Findings; len(findings) > 0 {
			t.Errorf("findings on a healthy heap: %v", findings)
		}
		messages := map[string]string{}
		for _, finding := range r.analyzeDump(1).Findings {
			messages[finding.Kind] = finding.Message
		}
		t.Logf("Ruby counts %d unprotected and %d too complex objects", r.printedNumbers[0], r.printedNumbers[1])
		if message := messages["shady_objects"]; strings.Contains(message, "StringScanner") != (r.printedNumbers[0] > 0) || r.printedNumbers[0] == 0 && ruby.Version < "4" {
			t.Errorf("shady_objects: %q", message)
		}
		if message := messages["too_complex"]; strings.Contains(message, "Row") != (ruby.Version >= "3.2") {
			t.Errorf("too_complex: %q", message)
		}
	})
}
