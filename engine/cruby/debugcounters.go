package cruby

import (
	"cmp"
	"context"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
	"gcview/engine/snapshot"
)

const (
	// maxDebugCounters is several times the counter count of any Ruby version.
	maxDebugCounters = 2048
	// instructionsPerCounter bounds the emulation of a loop over the counters.
	instructionsPerCounter = 100
)

// DebugCounters locates the counter array of a build with USE_DEBUG_COUNTER.
type DebugCounters struct {
	valuesAddress proc.Address
	names         []string
}

// FindDebugCounters returns nil for a build without USE_DEBUG_COUNTER. The value
// and name arrays are not exported, so they are located by emulating two exported
// functions, which are absent or empty in other builds.
func FindDebugCounters(r *Ruby) *DebugCounters {
	m := emulator.NewImageMachine(r.Architecture.InstructionSet, r, r.Image)
	callFunction := func(name string, arguments ...uint64) (uint64, error) {
		function, err := r.Image.LookupSymbol(name)
		if err != nil {
			return 0, err
		}
		return m.Call(context.Background(), function.Start, maxDebugCounters*instructionsPerCounter, arguments...)
	}
	count, err := callFunction("ruby_debug_counter_get", emulator.OutputBuffer, 0)
	if err != nil || count == 0 || count > maxDebugCounters {
		return nil
	}
	counters := &DebugCounters{names: make([]string, count)}
	for i := uint64(0); i < count && err == nil; i++ {
		counters.names[i], err = proc.ReadString(r, proc.Address(m.Load(emulator.OutputBuffer+8*i, 8)), 64)
	}
	if err != nil || counters.names[0] != "mc_inline_hit" {
		return nil
	}
	// The first counter is among those that are reset.
	m.FilterStores(func(address proc.Address, _ uint64) bool {
		counters.valuesAddress = min(address, cmp.Or(counters.valuesAddress, address))
		return false
	})
	if _, err := callFunction("ruby_debug_counter_reset"); err != nil || counters.valuesAddress == 0 {
		return nil
	}
	return counters
}

// Read returns the current value of each counter.
func (d *DebugCounters) Read(memory proc.Memory) (snapshot.Values, error) {
	raw, err := proc.ReadStruct(memory, d.valuesAddress, 8*len(d.names))
	values := make(snapshot.Values, len(d.names))
	for i, name := range d.names {
		values[i] = snapshot.Value{Name: name, Count: raw.Int64(8 * i)}
	}
	return values, err
}
