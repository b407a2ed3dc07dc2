package snapshot

import "encoding/json/v2"

// An Optional is a number that may be unavailable from a source. The zero value is
// unknown.
type Optional[T int64 | float64] struct {
	Value T
	Known bool
}

// Known returns an Optional that contains v.
func Known[T int64 | float64](v T) Optional[T] { return Optional[T]{Value: v, Known: true} }

// FormatOr returns format(m.Value), or unknown if m.Known is false.
func (m Optional[T]) FormatOr(format func(T) string, unknown string) string {
	if !m.Known {
		return unknown
	}
	return format(m.Value)
}

// MarshalJSON encodes m as a number, or as null if it is unknown.
func (m Optional[T]) MarshalJSON() ([]byte, error) {
	if !m.Known {
		return []byte("null"), nil
	}
	return json.Marshal(m.Value)
}

// UnmarshalJSON is the inverse of MarshalJSON.
func (m *Optional[T]) UnmarshalJSON(text []byte) error {
	m.Known = string(text) != "null"
	return json.Unmarshal(text, &m.Value)
}

// A Value is a count and its CRuby name.
type Value struct {
	Name  string
	Count int64
}

// Values lists counts in display order. Unknown counts are omitted.
type Values []Value

// Get returns the count with the given name.
func (vs Values) Get(name string) Optional[int64] {
	for _, v := range vs {
		if v.Name == name {
			return Known(v.Count)
		}
	}
	return Optional[int64]{}
}
