// Package tracertest provides fixtures for tests that trace and suspend a process.
package tracertest
