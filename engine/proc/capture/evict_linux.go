//go:build amd64 || arm64

package capture

import (
	"context"
	"errors"
	"os"
	"slices"

	"gcview/engine/proc"
)

// MoveToDisk moves the copy to an unlinked file and frees its memory, so that it
// can be kept indefinitely. Earlier slices of the copy become invalid. After an
// error the copy is unchanged.
func (c *Capture) MoveToDisk(ctx context.Context) error {
	if c.IsSpilled {
		return nil
	}
	const dirtyMemoryDivisor = 4
	size, maxDirtySize := c.Size(), max(minDirtySize, proc.AvailableMemory(os.Getpid())/dirtyMemoryDivisor)
	file, err := createSpillFile(listSpillDirectories(), size, maxDirtySize)
	if err != nil {
		return err
	}
	data, err := file.writeSegments(ctx, c.Segments)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	for i := range c.Segments {
		length := len(c.Segments[i].Data)
		c.Segments[i].Data, data = data[:length:length], data[length:]
	}
	buffer := c.resources[0] // Take puts the storage at index 0.
	c.resources[0], c.IsSpilled = file, true
	return buffer.Close()
}

// writeSegments writes the data of segments contiguously, and returns its mapping.
func (f *spillFile) writeSegments(ctx context.Context, segments []proc.Segment) ([]byte, error) {
	var offset int64
	var scratch []byte
	for _, segment := range segments {
		for chunk := range slices.Chunk(segment.Data, batchSize) {
			err := f.write(offset, len(chunk), &scratch, func(destination []byte) error {
				copy(destination, chunk)
				return ctx.Err()
			})
			if err != nil {
				return nil, err
			}
			offset += int64(len(chunk))
		}
	}
	return f.finish(offset)
}
