//go:build !linux

package graph

// makeResident is make([]T, length). Only Linux can fault in a range with one call.
func makeResident[T any](length int) []T { return make([]T, length) }
