package proc

// ReadAnonymousMasks returns one bit for each of blockCount blocks of [MinPageSize] bytes
// from the block at start: in sharedMask if its page is [PageShared], and in exclusiveMask if
// it is [PageExclusive]. blockCount is at most 64, and the range must not cross a multiple of 2 MiB.
func (c *PageCounter) ReadAnonymousMasks(start Address, blockCount int) (sharedMask, exclusiveMask uint64) {
	if c.loadWindow(start); c.err != nil {
		return 0, 0
	}
	entries, shift := c.window.entries, hostPageShift&63
	// The loop has no branch on an entry, because shared and private pages alternate at random.
	var anonymousMask uint64
	end := min(start.Add(blockCount*MinPageSize), c.window.End) - c.window.Start
	for bit, distance := uint64(1), start-c.window.Start; distance < end; bit, distance = bit<<1, distance+MinPageSize {
		entry := entries.Uint64(int(distance>>shift) * 8)
		anonymousMask |= bit * (entry / pagePresent &^ (entry / pageFile))
		exclusiveMask |= bit * (entry / pageExclusive & 1)
	}
	return anonymousMask &^ exclusiveMask, anonymousMask & exclusiveMask
}
