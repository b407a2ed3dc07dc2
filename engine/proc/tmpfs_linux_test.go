package proc

import (
	"io"
	"strings"
	"testing"
)

func TestMemoryLimitedWriterLeavesReserve(t *testing.T) {
	t.Parallel()
	const initialFreeSize = 200 << 20
	freeSize, block := int64(initialFreeSize), make([]byte, 64<<10)
	w := newMemoryLimitedWriter(io.Discard, "heap.json", func() int64 { return freeSize })
	var err error
	for err == nil && freeSize > 0 {
		if _, err = w.Write(block); err == nil {
			freeSize -= int64(len(block))
		}
	}
	if err == nil || !strings.Contains(err.Error(), "OOM kill") || freeSize < initialFreeSize/5 || freeSize > initialFreeSize/5+memoryCheckInterval {
		t.Errorf("the writer stopped with %d bytes free (%v), expected a fifth of %d", freeSize, err, initialFreeSize)
	}
}
