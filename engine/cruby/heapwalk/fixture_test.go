package heapwalk_test

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"gcview/engine/cruby/heapwalk"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/proc/capture"
	"gcview/engine/proc/reexec"
	"gcview/engine/proc/tracer"
	"gcview/engine/snapshot"
)

// A recordSet is a [graph.Sink] that stores every record.
type recordSet struct {
	labels  *graph.LabelTable
	roots   map[string]*graph.Record
	objects map[snapshot.Address]*graph.Record
}

func newRecordSet() *recordSet {
	return &recordSet{graph.NewLabelTable(), map[string]*graph.Record{}, map[snapshot.Address]*graph.Record{}}
}

func (s *recordSet) Labels() *graph.LabelTable { return s.labels }
func (s *recordSet) NewBatch() graph.Batch     { return &recordBatch{set: s} }

func (s *recordSet) AddRoots(name string, references []snapshot.Address, labels []graph.Label) error {
	s.roots[name] = &graph.Record{References: slices.Clone(references), Labels: slices.Clone(labels)}
	return nil
}

type recordBatch struct {
	set     *recordSet
	records []*graph.Record
}

func (b *recordBatch) Add(record *graph.Record) {
	clone := *record
	clone.References, clone.Labels, clone.Value = slices.Clone(record.References), slices.Clone(record.Labels), slices.Clone(record.Value)
	b.records = append(b.records, &clone)
}

func (b *recordBatch) Flush() error {
	for _, record := range b.records {
		b.set.objects[record.Address] = record
	}
	b.records = nil
	return nil
}

// getTargets returns the distinct objects that record refers to, its class included.
func (s *recordSet) getTargets(record *graph.Record) []snapshot.Address {
	targets := slices.DeleteFunc(append(slices.Clone(record.References), record.Class), func(a snapshot.Address) bool { return s.objects[a] == nil })
	slices.Sort(targets)
	return slices.Compact(targets)
}

// findReachable returns the objects that are reachable from s.roots.
func (s *recordSet) findReachable() map[snapshot.Address]bool {
	reachable := map[snapshot.Address]bool{}
	var pending []*graph.Record
	for _, group := range s.roots {
		pending = append(pending, group)
	}
	for ; len(pending) > 0; pending = pending[1:] {
		for _, target := range s.getTargets(pending[0]) {
			if !reachable[target] {
				reachable[target], pending = true, append(pending, s.objects[target])
			}
		}
	}
	return reachable
}

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// startBlockedProcess runs cmd with testdata/rest.rb on program until the test
// ends. It waits until the process is blocked, and returns the output directory.
func startBlockedProcess(tb testing.TB, cmd *exec.Cmd, program ...string) (directory string) {
	tb.Helper()
	if err := proc.CheckPlatform(); err != nil {
		tb.Skip(err)
	}
	directory = tb.TempDir()
	cmd.Args = append(append(cmd.Args, "testdata/rest.rb", program[0], directory), program[1:]...)
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	requireNoError(tb, err)
	output, err := cmd.StdoutPipe()
	requireNoError(tb, err)
	requireNoError(tb, cmd.Start())
	tb.Cleanup(func() { _ = cmd.Wait() }) // Cancellation of the test's context kills the process.
	_, err = bufio.NewReader(output).ReadString('\n')
	requireNoError(tb, err)
	return directory
}

// walkProcess returns the records of the process pid, and the graph built from them.
func walkProcess(tb testing.TB, pid int, options heapwalk.Options) (*recordSet, *graph.Graph) {
	tb.Helper()
	heap, err := heapwalk.Open(tb.Context(), captureProcess(tb, pid))
	requireNoError(tb, err)
	builder, set := graph.NewBuilder(graph.BuilderOptions{}), newRecordSet()
	set.labels = builder.Labels()
	result, err := heap.Walk(tb.Context(), graph.NewTee(builder, set), options)
	requireNoError(tb, err)
	if result.IncompleteCount > 0 {
		tb.Errorf("%d objects are incomplete: %v", result.IncompleteCount, result.FirstFailure)
	}
	g, err := builder.Finish(graph.Origin{PageSize: heap.PageSize()})
	requireNoError(tb, err)
	return set, g
}

func parseAddress(text string) snapshot.Address {
	address, _ := strconv.ParseUint(text, 0, 64)
	return snapshot.Address(address)
}

// readDump parses the dump of testdata/rest.rb without gcview's own reader.
func readDump(tb testing.TB, directory string) *recordSet {
	tb.Helper()
	contents, err := os.ReadFile(filepath.Join(directory, "dump.json"))
	requireNoError(tb, err)
	set := newRecordSet()
	for line := range bytes.Lines(contents) {
		var fields struct {
			Address, Type, Class, Root, Name, Struct, File, Method string
			ImemoType                                              string `json:"imemo_type"`
			References                                             []string
			Memsize, Line                                          int64
			Generation                                             uint32
		}
		requireNoError(tb, json.Unmarshal(line, &fields, json.MatchCaseInsensitiveNames(true), jsontext.AllowInvalidUTF8(true)))
		record := &graph.Record{
			Address: parseAddress(fields.Address), Class: parseAddress(fields.Class), Bytes: fields.Memsize,
			Name: fields.Name, Detail: fields.Struct + fields.ImemoType, Generation: fields.Generation,
		}
		if record.Detail == "callcache" {
			record.Class = 0 // Ruby 3.1 dumps the receiver's class in this field, but does not mark that class.
		}
		for _, reference := range fields.References {
			record.References = append(record.References, parseAddress(reference))
		}
		if fields.File != "" {
			record.Site = &graph.Site{File: fields.File, Line: fields.Line, Method: fields.Method}
		}
		switch fields.Type {
		case "ROOT":
			set.roots[fields.Root] = record
		case "SHAPE", "ZOMBIE":
		default:
			set.objects[record.Address] = record
		}
	}
	return set
}

func captureProcess(tb testing.TB, pid int) *proc.Copy {
	tb.Helper()
	memory, err := capture.Take(tb.Context(), pid, capture.Options{})
	requireNoError(tb, err)
	tb.Cleanup(func() { requireNoError(tb, memory.Close()) })
	return memory.Copy
}

func TestMain(m *testing.M) {
	reexec.Dispatch(tracer.ServerEntryPoint)
	m.Run()
}
