//go:build !amd64

package perf

import "gcview/engine/proc/arch"

const maxRegisterCount = arch.MaxSampleRegisters
