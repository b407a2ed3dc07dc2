package collector

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// gcParams contains the values of the RUBY_GC_* variables. Sizes are in slots or
// bytes.
type gcParams struct {
	initSlots                     [MaxPools]float64
	freeSlots                     float64
	growthFactor, growthMaxSlots  float64
	minRatio, maxRatio, goalRatio float64
	oldFactor, shadyRatio         float64
	malloc, oldmalloc             limitParams
}

type limitParams struct{ minBytes, maxBytes, growthFactor float64 }

const defaultInitSlots = 10_000

// maxEffectiveSize caps a size in slots or bytes, so that sums and shifts cannot
// overflow. No heap reaches it, so any larger setting has the same effect.
const maxEffectiveSize = 1 << 48

// An envVariable binds one RUBY_GC_* name to its field in gcParams.
type envVariable struct {
	name         string
	value        *float64
	defaultValue float64
	// isInteger is true for sizes, which are integers with an optional k, m or g
	// suffix.
	isInteger bool
	// A valid value is in (*exclusiveMin, *inclusiveMax], or is 0 if allowZero is true.
	exclusiveMin, inclusiveMax *float64
	allowZero                  bool
}

// listVariables returns the version's variables in the order in which Ruby reads
// them, because each ratio bounds the next.
func (p *Policy) listVariables(ps *gcParams) []envVariable {
	zero, one, unbounded := new(0.0), new(1.0), new(math.MaxFloat64)
	newSlotsVariable := func(name string, value *float64, defaultValue float64) envVariable {
		return envVariable{name, value, defaultValue, true, zero, unbounded, defaultValue == 0}
	}
	newBytesVariable := func(name string, value *float64, mib float64) envVariable {
		return envVariable{name, value, mib * (1 << 20), true, zero, unbounded, false}
	}
	newFactorVariable := func(name string, value *float64, defaultValue float64) envVariable {
		return envVariable{name, value, defaultValue, false, one, unbounded, false}
	}

	vars := []envVariable{newSlotsVariable(p.InitSlotsVariable(0), &ps.initSlots[0], defaultInitSlots)}
	if p.HasTrait(perPoolInitSlots) {
		vars = []envVariable{{"RUBY_GC_HEAP_REMEMBERED_WB_UNPROTECTED_OBJECTS_LIMIT_RATIO", &ps.shadyRatio, 0.01, false, zero, unbounded, true}}
		for i := range MaxPools {
			vars = append(vars, newSlotsVariable(p.InitSlotsVariable(i), &ps.initSlots[i], defaultInitSlots))
		}
	}
	return append(vars,
		newSlotsVariable("RUBY_GC_HEAP_FREE_SLOTS", &ps.freeSlots, 4096),
		newFactorVariable("RUBY_GC_HEAP_GROWTH_FACTOR", &ps.growthFactor, 1.8),
		newSlotsVariable("RUBY_GC_HEAP_GROWTH_MAX_SLOTS", &ps.growthMaxSlots, 0),
		envVariable{"RUBY_GC_HEAP_FREE_SLOTS_MIN_RATIO", &ps.minRatio, 0.20, false, zero, one, false},
		envVariable{"RUBY_GC_HEAP_FREE_SLOTS_MAX_RATIO", &ps.maxRatio, 0.65, false, &ps.minRatio, one, false},
		envVariable{"RUBY_GC_HEAP_FREE_SLOTS_GOAL_RATIO", &ps.goalRatio, 0.40, false, &ps.minRatio, &ps.maxRatio, true},
		envVariable{"RUBY_GC_HEAP_OLDOBJECT_LIMIT_FACTOR", &ps.oldFactor, 2, false, zero, unbounded, true},
		newBytesVariable("RUBY_GC_MALLOC_LIMIT", &ps.malloc.minBytes, 16),
		newBytesVariable("RUBY_GC_MALLOC_LIMIT_MAX", &ps.malloc.maxBytes, 32),
		newFactorVariable("RUBY_GC_MALLOC_LIMIT_GROWTH_FACTOR", &ps.malloc.growthFactor, 1.4),
		newBytesVariable("RUBY_GC_OLDMALLOC_LIMIT", &ps.oldmalloc.minBytes, 16),
		newBytesVariable("RUBY_GC_OLDMALLOC_LIMIT_MAX", &ps.oldmalloc.maxBytes, 128),
		newFactorVariable("RUBY_GC_OLDMALLOC_LIMIT_GROWTH_FACTOR", &ps.oldmalloc.growthFactor, 1.2),
	)
}

// ResolveValues returns the effective values of this version's RUBY_GC_* variables
// under settings. Empty settings yield the defaults.
func (p *Policy) ResolveValues(settings map[string]string) map[string]float64 {
	values := map[string]float64{}
	for _, v := range p.applySettings(new(gcParams), settings) {
		values[v.name] = *v.value
	}
	return values
}

// InitSlotsVariable returns the name of the variable that sets the initial size of
// pool.
func (p *Policy) InitSlotsVariable(pool int) string {
	if p.HasTrait(perPoolInitSlots) {
		return fmt.Sprintf("RUBY_GC_HEAP_%d_INIT_SLOTS", pool)
	}
	return "RUBY_GC_HEAP_INIT_SLOTS"
}

// ValidateSettings returns an error if this version would ignore one of settings.
// The error states the valid name or range.
func (p *Policy) ValidateSettings(settings map[string]string) error {
	_, err := p.parseSettings(settings)
	return err
}

// FilterAcceptedSettings returns the subset of settings that this version accepts. Like
// Ruby, it ignores unknown names and invalid values.
func (p *Policy) FilterAcceptedSettings(settings map[string]string) map[string]string {
	accepted := map[string]string{}
	for _, v := range p.applySettings(new(gcParams), settings) {
		if text, ok := settings[v.name]; ok && v.parseErr == nil {
			accepted[v.name] = text
		}
	}
	return accepted
}

// A parsedVariable is an envVariable whose value has been assigned.
type parsedVariable struct {
	envVariable
	// parseErr is the reason that the setting was rejected, or nil.
	parseErr error
}

// applySettings assigns the defaults and the valid settings to ps, as Ruby does.
func (p *Policy) applySettings(ps *gcParams, settings map[string]string) (parsed []parsedVariable) {
	for _, v := range p.listVariables(ps) {
		r := parsedVariable{envVariable: v}
		*v.value = v.defaultValue
		if text, ok := settings[v.name]; ok {
			r.parseErr = v.parseValue(text, p.parseDouble)
		}
		parsed = append(parsed, r)
	}
	return parsed
}

func (p *Policy) parseSettings(settings map[string]string) (gcParams, error) {
	var ps gcParams
	parsed := p.applySettings(&ps, settings)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		distance := func(v parsedVariable) int { return levenshtein.ComputeDistance(strings.ToUpper(name), v.name) }
		nearest := slices.MinFunc(parsed, func(a, b parsedVariable) int { return distance(a) - distance(b) })
		if nearest.name != name {
			return ps, fmt.Errorf("there is no %s in Ruby %s: the nearest is %s", name, p.RubyVersion, nearest.name)
		}
	}
	for _, v := range parsed {
		if v.parseErr != nil {
			return ps, fmt.Errorf("%s=%s: %w", v.name, settings[v.name], v.parseErr)
		}
	}
	if !p.HasTrait(perPoolInitSlots) {
		for i := range ps.initSlots {
			ps.initSlots[i] = ps.initSlots[0]
		}
	}
	return ps, nil
}

func (v envVariable) parseValue(text string, parse func(string) (float64, bool)) error {
	expected := "a number"
	if v.isInteger {
		expected, parse = "a whole number (k, m or g may follow)", parseSize
	}
	if n, ok := parse(text); ok && (n > *v.exclusiveMin && n <= *v.inclusiveMax || n == 0 && v.allowZero) {
		*v.value = n
		return nil
	}
	expected += fmt.Sprintf(" above %g", *v.exclusiveMin)
	if *v.inclusiveMax < math.MaxFloat64 {
		expected += " and at most " + strconv.FormatFloat(*v.inclusiveMax, 'f', -1, 64)
	}
	if v.allowZero {
		expected += ", or 0"
	}
	return errors.New("the value must be " + expected)
}

// sizePattern matches the syntax of strtoll with base 0, and doublePattern the
// syntax of ruby_strtod. Go's strconv differs: it accepts underscores, 0b, 0o, inf
// and nan, and rejects leading white space.
var (
	sizePattern   = regexp.MustCompile(`^[[:space:]]*([+-]?(?:0[xX][[:xdigit:]]+|\d+))([kKmMgG]?)[[:space:]]*$`)
	doublePattern = regexp.MustCompile(`^[[:space:]]*([+-]?(?:(?:\d+(\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?|(0[xX][[:xdigit:]]+(?:\.[[:xdigit:]]+)?)([pP][+-]?\d+)?))$`)
)

var sizeUnits = map[string]int64{"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}

// parseSize parses text with the rules of get_envparam_size.
func parseSize(text string) (size float64, ok bool) {
	match := sizePattern.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	// strtoll also saturates an out-of-range n, but Ruby ignores the setting if n*unit
	// overflows.
	n, err := strconv.ParseInt(match[1], 0, 64)
	unit := sizeUnits[strings.ToLower(match[2])]
	return min(float64(n)*float64(unit), maxEffectiveSize), !errors.Is(err, strconv.ErrSyntax) && n <= math.MaxInt64/unit
}

// parseDouble parses text with the rules of get_envparam_double.
func (p *Policy) parseDouble(text string) (value float64, ok bool) {
	match := doublePattern.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	number, fraction, hexMantissa, hexExponent := match[1], match[2], match[3], match[4]
	if fraction == "." && !p.HasTrait(parsesBareDecimalPoint) {
		return 0, false
	}
	if hexMantissa != "" && hexExponent == "" {
		number += "p0"
	}
	value, _ = strconv.ParseFloat(number, 64) // After doublePattern matches, the only possible error is overflow, which returns infinity as in C.
	return min(value, math.MaxFloat64), true
}
