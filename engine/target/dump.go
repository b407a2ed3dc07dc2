package target

import (
	"cmp"
	"context"
	"fmt"

	"gcview/engine"
	"gcview/engine/collector"
	"gcview/engine/dump"
	"gcview/engine/heap"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// ReadDump reads the heap dump in.
func (in *Input) ReadDump(ctx context.Context, options Options) (*heap.Heap, error) {
	progressReader := dump.ProgressReader{Content: in, File: in.rawFile, Size: in.size, Progress: options.Progress}
	d, err := dump.Read(ctx, progressReader, dump.Options{Size: in.size, KeepValues: options.KeepValues, PrintsAllKeys: options.PrintsAllKeys})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", in.Name, err)
	}
	return d, nil
}

// A DumpSource is the simulator loaded with the heap of a dump.
type DumpSource struct {
	engine.Source
	*Objects
}

// openDump analyses a dump or core file, and loads its heap into the simulator.
func (t *Target) openDump(ctx context.Context, options Options) (_ *DumpSource, err error) {
	// Validate the options before the slow parse.
	config := options.Simulator
	if _, err := collector.LookupPolicy(cmp.Or(config.Ruby, sim.DefaultRuby)); err != nil {
		return nil, OptionError{err}
	}
	describeSource := func(a *heap.Analysis) snapshot.Source {
		return snapshot.Source{
			Kind: snapshot.KindDump, Name: t.Input.Name, Ruby: a.RubyVersion,
			RubyInferred: options.Simulator.Ruby == "" && a.Release == "", Settings: config.Settings,
		}
	}
	s := &DumpSource{}
	var loadErr error
	s.Objects, err = t.readAndLoadObjects(ctx, options, func(a *heap.Analysis) {
		image := a.Image
		if options.StatsOnly {
			image.AppendReferences = nil
		}
		config.Ruby = a.RulesVersion
		s.Source, loadErr = sim.Load(image, config, describeSource(a))
	})
	switch {
	case err != nil:
		return nil, err
	case loadErr != nil:
		return nil, OptionError{loadErr}
	case s.Analysis.LayoutError != nil:
		sourceInfo := describeSource(s.Analysis)
		sourceInfo.RubyInferred, sourceInfo.Settings = true, nil
		s.Source = newUnmappedHeap(sourceInfo, s.Dump.Graph.PageSize, s.Analysis.LayoutError)
	}
	return s, nil
}

// Capabilities returns the simulator's capabilities plus a reporter for the dump's
// parse warnings.
func (s *DumpSource) Capabilities() engine.Capabilities {
	capabilities := s.Source.Capabilities()
	capabilities.WarningReporter = s
	return capabilities
}

// Warnings implements [engine.WarningReporter].
func (s *DumpSource) Warnings() []task.Warning {
	if s.Analysis.LayoutError == nil {
		return s.Dump.Warnings
	}
	message := s.Analysis.LayoutError.Error() + ": its objects are analysed, but the heap map and GC.stat are unknown"
	return append([]task.Warning{{Message: message}}, s.Dump.Warnings...)
}
