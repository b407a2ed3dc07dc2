package heapwalk_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gcview/engine/cruby/heapwalk"
	"gcview/engine/dump"
	"gcview/engine/graph"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// A matchCounter counts the compared items, and the mismatches by description.
type matchCounter struct {
	itemCount  int
	mismatches map[string]int
}

func (c *matchCounter) add(isMatch bool, describe func() string) {
	if c.itemCount++; !isMatch {
		if c.mismatches == nil {
			c.mismatches = map[string]int{}
		}
		c.mismatches[describe()]++
	}
}

func (c *matchCounter) requireMinPercent(t *testing.T, name string, minPercent float64) {
	t.Helper()
	matchCount := c.itemCount
	for _, count := range c.mismatches {
		matchCount -= count
	}
	percent := 100 * float64(matchCount) / float64(c.itemCount)
	t.Logf("%s: %.4f%% of %d; mismatches %v", name, percent, c.itemCount, c.mismatches)
	if !(percent >= minPercent) {
		t.Errorf("%s is %.4f%%, expected at least %v%%", name, percent, minPercent)
	}
}

func describeRecord(record *graph.Record) string {
	if record == nil {
		return "missing"
	}
	return record.Type.String() + " " + record.Detail
}

func compareWithDump(t *testing.T, actual, expected *recordSet) {
	t.Helper()
	var objects, recall, precision, sizes, details, sites matchCounter
	reachable := actual.findReachable()
	for address := range expected.findReachable() {
		record, dumped := actual.objects[address], expected.objects[address]
		describe := func() string { return describeRecord(record) }
		objects.add(reachable[address], describe)
		if record == nil {
			continue
		}
		sizes.add(record.Bytes == dumped.Bytes, describe)
		// Ruby 2.7 generates names for anonymous and singleton classes.
		isNameEqual := record.Name == dumped.Name || record.Name == "" && (record.IsSingleton || strings.HasPrefix(dumped.Name, "#<"))
		details.add(record.Detail == dumped.Detail && isNameEqual, func() string { return describe() + dumped.Detail + " " + dumped.Name })
		isSiteEqual := record.Site == dumped.Site || record.Site != nil && dumped.Site != nil &&
			*record.Site == *dumped.Site && record.Generation == dumped.Generation
		sites.add(isSiteEqual, describe)
		actualTargets, expectedTargets := actual.getTargets(record), expected.getTargets(dumped)
		for _, target := range expectedTargets {
			_, found := slices.BinarySearch(actualTargets, target)
			recall.add(found, describe)
		}
		for _, target := range actualTargets {
			_, found := slices.BinarySearch(expectedTargets, target)
			precision.add(found, describe)
		}
	}
	objects.requireMinPercent(t, "reachable objects", 99.99)
	recall.requireMinPercent(t, "edge recall", 99.95)
	precision.requireMinPercent(t, "edge precision", 99.95)
	sizes.requireMinPercent(t, "exact sizes", 99.95)
	sites.requireMinPercent(t, "allocation sites", 99.99)
	details.requireMinPercent(t, "class and struct names", 99.99)
}

// hasLabel reports whether record refers to target under the name label.
func (s *recordSet) hasLabel(record *graph.Record, target snapshot.Address, label string) bool {
	for i, reference := range record.References {
		if reference == target && s.labels.Format(record.Labels[i]) == label {
			return true
		}
		// Ruby 4.0 stores some variables in a separate fields object.
		if fields := s.objects[reference]; fields != nil && fields.Detail == "fields" && s.hasLabel(fields, target, label) {
			return true
		}
	}
	return false
}

func compareWithReflection(t *testing.T, actual *recordSet, directory string) {
	t.Helper()
	contents, err := os.ReadFile(filepath.Join(directory, "names.txt"))
	requireNoError(t, err)
	var names matchCounter
	reachable := actual.findReachable()
	for line := range strings.Lines(string(contents)) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
		owner, target := parseAddress(fields[0]), parseAddress(fields[1])
		// As in a dump, References excludes the class, and the owner of a fields object.
		if record := actual.objects[owner]; reachable[owner] && record.Class != target && owner != target {
			names.add(actual.hasLabel(record, target, fields[2]), func() string { return describeRecord(record) + fields[2] })
		}
	}
	names.requireMinPercent(t, "names", 100)
}

// listIncomingLabels returns the labels of the references to instances of each class.
func (s *recordSet) listIncomingLabels() map[string][]string {
	labels := map[string][]string{}
	add := func(record *graph.Record) {
		for i, reference := range record.References {
			if target := s.objects[reference]; target != nil && target.Type == snapshot.TObject && s.objects[target.Class] != nil {
				class := s.objects[target.Class].Name
				labels[class] = append(labels[class], s.labels.Format(record.Labels[i]))
			}
		}
	}
	for _, record := range s.roots {
		add(record)
	}
	for address := range s.findReachable() {
		add(s.objects[address])
	}
	return labels
}

func checkMarkers(t *testing.T, actual *recordSet) {
	t.Helper()
	labels := actual.listIncomingLabels()
	for class, expected := range map[string]string{
		"SymbolKey": "[:tenant]", "LiteralKey": `["account"]`, "SecretKey": "[…]", "SecretSymbolKey": "[…]",
		"ObjectKey": ".{key}", "Element": "[2]", "Global": "$global", "ClosureLocal": ".{local buffer}",
		"FrameLocal": ".{local frame_local}", "FiberLocal": ".{thread-local :context}", "ThreadVariable": "[:session]",
		"SuspendedLocal": ".{local in_fiber}", "FinalizerLocal": ".{local captured}",
	} {
		if !slices.Contains(labels[class], expected) {
			t.Errorf("the references to %s have the labels %q, expected %q", class, labels[class], expected)
		}
	}

	source, err := os.ReadFile("testdata/objects.rb")
	requireNoError(t, err)
	before, _, _ := strings.Cut(string(source), "-> { buffer }")
	descriptions := map[string]bool{}
	for _, record := range actual.objects {
		descriptions[record.Detail+" "+record.Description] = true
	}
	for _, expected := range []string{"VM/thread worker", fmt.Sprintf("proc testdata/objects.rb:%d", strings.Count(before, "\n")+1)} {
		if !descriptions[expected] {
			t.Errorf("no object is described as %q", expected)
		}
	}
}

// compareRetainedSizes compares actual with the dump for the 100 objects with the
// largest retained sizes.
func compareRetainedSizes(t *testing.T, actual *graph.Graph, directory string) {
	t.Helper()
	file, err := os.Open(filepath.Join(directory, "dump.json"))
	requireNoError(t, err)
	dumped, err := dump.Read(t.Context(), file, dump.Options{})
	requireNoError(t, errors.Join(err, file.Close()))
	actualTree, expectedTree := actual.ComputeDominators(), dumped.Graph.ComputeDominators()
	// The main thread has returned from dump_all, whose temporaries it retained.
	dumpingObjects, err := os.ReadFile(filepath.Join(directory, "dumping.txt"))
	requireNoError(t, err)
	var ids []graph.ID
	for id := range dumped.Graph.All() {
		if expectedTree.IsReachable(id) && !bytes.Contains(dumpingObjects, fmt.Appendf(nil, "%x", uint64(dumped.Graph.Address(id)))) {
			ids = append(ids, id)
		}
	}
	expectedTree.SortBySize(ids)
	var sizes matchCounter
	for _, id := range ids[:100] {
		actualID, _ := actual.FindByAddress(dumped.Graph.Address(id))
		_, actualBytes := actualTree.RetainedSize(actualID)
		_, expectedBytes := expectedTree.RetainedSize(id)
		sizes.add(math.Abs(float64(actualBytes-expectedBytes)) <= float64(expectedBytes)/100, func() string {
			return fmt.Sprintf("%s retains %d, expected %d", dumped.Graph.FormatLabel(id), actualBytes, expectedBytes)
		})
	}
	sizes.requireMinPercent(t, "largest retained sizes within 1%", 100)
}

// walkAndCompare runs program until it blocks, and compares the walked heap with
// Ruby's heap dump and reflection output.
func walkAndCompare(t *testing.T, cmd *exec.Cmd, program ...string) *recordSet {
	t.Helper()
	directory := startBlockedProcess(t, cmd, program...)
	actual, g := walkProcess(t, cmd.Process.Pid, heapwalk.Options{})
	compareWithDump(t, actual, readDump(t, directory))
	compareWithReflection(t, actual, directory)
	compareRetainedSizes(t, g, directory)
	return actual
}

func TestWalkMatchesRuby(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		checkMarkers(t, walkAndCompare(t, ruby.Command(t.Context()), "testdata/objects.rb"))
	})
}

func TestWalkMatchesRubyWithExtensionJITTracingAndJemalloc(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		config := strings.Fields(string(ruby.Output(t, nil, "-rrbconfig", "-e",
			`puts RbConfig::CONFIG.values_at("rubyhdrdir", "rubyarchhdrdir"), defined?(RubyVM::YJIT) ? "--yjit-call-threshold=2" : "-W0"`)))
		allocators, _ := filepath.Glob("/usr/lib*/*/libjemalloc.so.2")
		_, headerErr := os.Stat(filepath.Join(config[0], "ruby.h"))
		rubytest.RequireDependency(t, len(allocators) > 0 && headerErr == nil, "Ruby's headers and libjemalloc2")

		// With lazy binding, some of the mark function's imports may still be unresolved.
		extension := rubytest.BuildLibrary(t, "testdata/linked_list.c", "-O1", "-s", "-Wl,-z,lazy", "-I", config[0], "-I", config[1])
		cmd := ruby.Command(t.Context(), config[2])
		cmd.Env = append(cmd.Env, "LD_PRELOAD="+allocators[0])
		checkMarkers(t, walkAndCompare(t, cmd, "testdata/extension.rb", extension))
	})
}

func TestWalkMatchesRubyWithRailsAndNokogiri(t *testing.T) {
	t.Parallel()
	ruby := rubytest.RequireGems(t, "railties", "activerecord", "sqlite3", "nokogiri")
	walkAndCompare(t, ruby.Command(t.Context(), "--enable-gems"), "testdata/rails.rb", "0")
}

func TestAllKeysArePrintedOnRequest(t *testing.T) {
	t.Parallel()
	cmd := rubytest.RequireNewest(t).Command(t.Context())
	startBlockedProcess(t, cmd, "testdata/objects.rb")
	actual, _ := walkProcess(t, cmd.Process.Pid, heapwalk.Options{PrintsAllKeys: true})
	labels := actual.listIncomingLabels()
	for class, format := range map[string]string{"SecretKey": `["s3cr3t-%d"]`, "SecretSymbolKey": "[:s3cr3t_%d]"} {
		if expected := fmt.Sprintf(format, cmd.Process.Pid); !slices.Contains(labels[class], expected) {
			t.Errorf("the references to %s have the labels %q, expected %q", class, labels[class], expected)
		}
	}
}
