package profile

import (
	"context"
	"errors"
	"time"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

const (
	// minScanDelay is the minimum delay between two scans of the heap. scanDutyCycle is
	// the inverse of the fraction of a core that they may use.
	minScanDelay  = 250 * time.Millisecond
	scanDutyCycle = 10
	// maxHeaderBytes is the length of the prefix of a slot, or of the C struct that it
	// points to, that is searched for pointers. It includes the embedded st_table of a Hash.
	maxHeaderBytes = 80
)

// pageListBackoff is the retry policy for a torn read of the list of heap pages.
var pageListBackoff = task.Backoff{Delay: time.Millisecond, Timeout: time.Second, MinAttempts: 20}

// An ownerScanner finds the sampled blocks that Ruby objects point to. It reads the heap
// while the process runs.
type ownerScanner struct {
	*target
	decoder *object.Decoder
}

// run calls scanHeap periodically until ctx is done.
func (s ownerScanner) run(ctx context.Context) error {
	for delay := minScanDelay; ; {
		if err := task.Sleep(ctx, delay); err != nil {
			return err
		}
		start := time.Now()
		s.scanHeap(ctx)
		delay = max(minScanDelay, scanDutyCycle*time.Since(start))
	}
}

// scanHeap updates the ownership of every tracked block, unless ctx is done first or the
// process exits.
func (s ownerScanner) scanHeap(ctx context.Context) {
	k := s.malloc
	k.mu.Lock()
	blocks := k.blocks.CopyBlocks()
	k.mu.Unlock()
	if len(blocks) == 0 {
		return
	}
	isOwned := map[proc.Address]bool{}
	err := s.forEachPointer(ctx, func(address proc.Address) {
		if blocks[address] != nil {
			isOwned[address] = true
		}
	})
	if ctx.Err() != nil || isProcessExit(err) {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.totals.lacksOwners = err != nil; err == nil {
		for address, block := range blocks {
			k.blocks.SetOwned(block, isOwned[address])
		}
	}
}

// forEachPointer calls visit with each word of the heap that may point to a malloc block.
func (s ownerScanner) forEachPointer(ctx context.Context, visit func(proc.Address)) error {
	var pages []*snapshot.Page
	err := task.Retry(ctx, pageListBackoff, func() (_ bool, err error) {
		_, pages, err = s.ruby.ReadPages(false)
		return err != nil && !isProcessExit(err), err
	})
	for _, page := range pages {
		if s.decoder.Reset(); ctx.Err() != nil {
			return ctx.Err()
		}
		start, slotSize := proc.Address(page.Start), int(page.SlotSize)
		visit(start.Floor(s.ruby.Layout.Page.BodySize)) // Before Ruby 3.1 the page is itself a block.
		// An unmapped page reads as zeros.
		slots := s.decoder.Read(start, slotSize*int(page.SlotCount))
		if errors.Is(s.decoder.Err, proc.ErrExited) {
			return s.decoder.Err
		}
		for offset := 0; offset < len(slots); offset += slotSize {
			s.visitObject(object.Object{Address: start.Add(offset), Struct: slots[offset:][:min(slotSize, maxHeaderBytes)]}, visit)
		}
	}
	return err
}

// visitObject calls visit with the possible pointers of o. The commonest types are
// decoded, because their unused words may contain the address of a reused block.
func (s ownerScanner) visitObject(o object.Object, visit func(proc.Address)) {
	d := s.decoder
	visitWords := func(words proc.Struct) {
		for offset := 0; offset < len(words); offset += 8 {
			visit(words.Pointer(offset))
		}
	}
	visitStruct := func(address proc.Address) {
		if visit(address); object.IsHeapPointer(address) {
			d.TryReads(func() { visitWords(d.ReadContents(o, address, maxHeaderBytes)) })
		}
	}
	switch o.Type() {
	case snapshot.TNone:
	case snapshot.TString:
		visit(d.LocateString(o).Start)
	case snapshot.TArray:
		visit(d.LocateArray(o).Start)
	case snapshot.TObject:
		visit(d.LocateFields(o))
	case snapshot.TData:
		_, data := d.LocateData(o)
		visitStruct(data)
	case snapshot.THash:
		// Before Ruby 3.3 the table is a separate block.
		if visitWords(o.Struct[layout.ObjectBody:]); len(o.Struct) == layout.MinSlotSize {
			visitStruct(o.Pointer(layout.ObjectBody))
		}
	default:
		visitWords(o.Struct[layout.ObjectBody:])
	}
}
