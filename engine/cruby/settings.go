package cruby

import (
	"debug/elf"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"gcview/engine/collector"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
)

const (
	// An environment that exceeds these limits is treated as corrupt.
	maxVariableCount  = 1 << 14
	maxVariableLength = 256
)

var errNoGCParams = errors.New("gc_params was not found in the interpreter's data")

// RecoverSettings returns the RUBY_GC_* variables that the process started with,
// without reading its original environment.
//
// Ruby's copy of the environment contains the original values, but also every later
// change to ENV, which the collector ignores. The copy is therefore corrected with
// the effective values in gc_params.
func (r *Ruby) RecoverSettings() (map[string]string, error) {
	policy, err := collector.LookupPolicy(r.Layout.Version)
	if err != nil {
		return nil, err
	}
	params := layout.ListGCParams(&policy)
	actual, err := r.findGCParams(params)
	if err != nil {
		return nil, err
	}
	settings := ParseSettings(r.readEnviron())
	environValues, defaults := policy.ResolveValues(settings), policy.ResolveValues(nil)
	for i, param := range params {
		switch actual[i] {
		case environValues[param.Name]:
		case defaults[param.Name]:
			delete(settings, param.Name)
		case math.MaxUint64: // Ruby stores a limit of 0 as SIZE_MAX.
			settings[param.Name] = "0"
		default:
			settings[param.Name] = strconv.FormatFloat(actual[i], 'f', -1, 64)
		}
	}
	return settings, nil
}

// ParseSettings returns the RUBY_GC_* variables of environment, a list of
// NAME=VALUE strings.
func ParseSettings(environment []string) map[string]string {
	settings := map[string]string{}
	for _, variable := range slices.Backward(environment) { // getenv returns the first of duplicate variables.
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, layout.SettingPrefix) {
			settings[name] = value
		}
	}
	return settings
}

// readEnviron returns the entries of the C library's environ up to the first
// unreadable pointer.
func (r *Ruby) readEnviron() (environment []string) {
	for entry := r.findEnviron(); len(environment) < maxVariableCount; entry = entry.Add(8) {
		address, err := proc.ReadPointer(r, entry)
		if err != nil || address == 0 {
			break
		}
		variable, _ := proc.ReadString(r, address, maxVariableLength) // The process may have freed the string.
		environment = append(environment, variable)
	}
	return environment
}

// findEnviron returns the value of environ, or 0. If the executable has a copy
// relocation for environ, the C library's definition remains null.
func (r *Ruby) findEnviron() proc.Address {
	images := []*proc.Image{r.Image}
	if libc := r.findLibc(); libc != nil {
		images = append(images, libc)
	}
	for _, image := range images {
		if symbol, err := image.LookupSymbol("environ"); err == nil {
			if environ, err := proc.ReadPointer(r, symbol.Start); err == nil && environ != 0 {
				return environ
			}
		}
	}
	return 0
}

// findGCParams returns the value of each of params. gc_params has no symbol, so it
// is located by its sequence of size_t and double values, which is unique in the
// interpreter's data segments.
func (r *Ruby) findGCParams(params []layout.GCParam) ([]float64, error) {
	values := make([]float64, len(params))
	for _, segment := range r.Image.Segments {
		if elf.ProgType(segment.Type) != elf.PT_LOAD || elf.ProgFlag(segment.Flags)&elf.PF_W == 0 {
			continue
		}
		data, err := proc.ReadStruct(r, (r.Image.Bias + proc.Address(segment.Vaddr)).Floor(8), int(segment.Filesz)+8)
		if err != nil {
			return nil, err
		}
		for ; len(data) >= 8*len(params); data = data[8:] {
			if decodeGCParams(data, params, values) {
				return values, nil
			}
		}
	}
	return nil, errNoGCParams
}

// decodeGCParams fills values from data, and reports whether all are within their bounds.
func decodeGCParams(data proc.Struct, params []layout.GCParam, values []float64) bool {
	for i, param := range params {
		word := data.Uint64(8 * i)
		if values[i] = float64(word); param.IsDouble {
			values[i] = math.Float64frombits(word)
		}
		if math.IsNaN(values[i]) || values[i] < param.MinValue || values[i] > param.MaxValue {
			return false
		}
	}
	return true
}
