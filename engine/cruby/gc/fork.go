package gc

import (
	"bytes"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// This file compares a page of a forked worker with the same page of its master. The
// parameters worker and master contain the page's slots in each process.

// classOffset is the offset in bytes of RBasic.klass, which follows the flags.
const classOffset = 8

// imemoKindMask selects the type and the imemo subtype in an object's flags.
const (
	imemoKindMask = layout.ImemoMask<<layout.ImemoShift | layout.TypeMask
	iseqKind      = layout.ImemoIseq<<layout.ImemoShift | uint64(snapshot.TImemo)
)

// ListAllPages returns the result of [HeapReader.Pages] and, from Ruby 3.4, the empty pages
// that are in no pool. Those have no slots and no bitmaps.
func (h *HeapReader) ListAllPages() ([]*snapshot.Page, error) {
	const pointerSize = 8
	pages := make([]*snapshot.Page, len(h.byBody))
	for i, page := range h.byBody {
		if pages[i] = page.bitmaps; page.bitmaps == nil {
			// heap_page.body precedes heap_page.start, which is 0.
			body, err := proc.ReadPointer(h.collector, page.address.Add(h.collector.Layout.Page.Start-pointerSize))
			if err != nil {
				return nil, err
			}
			pages[i] = &snapshot.Page{Start: snapshot.Address(body), SlotSize: snapshot.BaseSlotSize}
		}
	}
	return pages, nil
}

// FindCopyCause returns why the system page at start, a part of the master's page, is no
// longer shared. agedPage is the worker's page if every inherited survivor on it has aged
// since the fork, and otherwise nil.
func FindCopyCause(page, agedPage *snapshot.Page, start proc.Address, worker, master proc.Struct) snapshot.CopyCause {
	if page.SlotCount == 0 {
		return snapshot.CopyFreeSlotUsed
	}
	slotSize, first := int(page.SlotSize), int(start)-int(page.Start)
	first, end := max(0, first), min(len(worker), first+proc.MinPageSize)
	cause := snapshot.CopyNoDifference
	for slot := first / slotSize * slotSize; slot < end && cause != snapshot.CopyFreeSlotUsed; slot += slotSize {
		// A slot that crosses a boundary counts only where its bytes differ.
		from, to := max(slot, first), min(slot+slotSize, end)
		if from < to && agedPage != nil && master.Uint64(slot) != 0 && (PageImage{agedPage, worker}).isNew(slot/slotSize) {
			cause = min(cause, snapshot.CopyObjectFreed) // Its replacement may be identical.
		}
		if from >= to || bytes.Equal(worker[from:to], master[from:to]) {
			continue
		}
		switch afterFlags := min(max(from, slot+classOffset), to); {
		case master.Uint64(slot) == 0:
			cause = snapshot.CopyFreeSlotUsed
		case !isSameKind(worker[slot:], master[slot:]):
			cause = min(cause, snapshot.CopyObjectFreed)
		case !bytes.Equal(worker[afterFlags:to], master[afterFlags:to]):
			cause = min(cause, snapshot.CopyObjectChanged)
		default:
			cause = min(cause, snapshot.CopyFlagsOnly)
		}
	}
	return cause
}

// isSameKind reports whether two slots have the same type and class. An imemo has a subtype
// instead of a class.
func isSameKind(a, b proc.Struct) bool {
	if snapshot.Type(a.Uint64(0)&layout.TypeMask) == snapshot.TImemo {
		return (a.Uint64(0)^b.Uint64(0))&imemoKindMask == 0
	}
	return (a.Uint64(0)^b.Uint64(0))&layout.TypeMask == 0 && a.Uint64(classOffset) == b.Uint64(classOffset)
}

// CountNewISeqs counts the instruction sequences in worker whose slot contains none in
// master, which is nil if the master does not have page.
func CountNewISeqs(page *snapshot.Page, worker, master proc.Struct) (count int64) {
	for slot := 0; slot < len(worker); slot += int(page.SlotSize) {
		if worker.Uint64(slot)&imemoKindMask == iseqKind && (master == nil || master.Uint64(slot)&imemoKindMask != iseqKind) {
			count++
		}
	}
	return count
}

// MayHaveNewObjects reports whether page may contain an object that was allocated after the
// last marking. On an unswept page such an object cannot be distinguished from garbage.
func MayHaveNewObjects(page *snapshot.Page) bool {
	return page.Flags&snapshot.PageBeforeSweep == 0 && page.BitCounts[snapshot.PlaneUncollectible]+page.FreeCount < page.SlotCount
}

// A PageImage is a page and the contents of its slots, which may be nil.
type PageImage struct {
	*snapshot.Page
	Slots proc.Struct
}

// getAge returns the age of the object in slot, which is in its flags through Ruby 3.2.
func (p PageImage) getAge(slot int) int {
	if p.Planes[snapshot.PlaneAgeLow] == nil {
		return int(p.Slots.Uint64(slot*int(p.SlotSize)) >> layout.AgeShift & snapshot.OldAge)
	}
	age, _ := p.Age(slot)
	return age
}

// isNew reports whether slot has an object that has survived no collection. An unprotected
// object never ages, and an uncollectible one is not new.
func (p PageImage) isNew(slot int) bool {
	return p.Slots.Uint64(slot*int(p.SlotSize)) != 0 && p.getAge(slot) == 0 &&
		!p.HasBit(snapshot.PlaneWBUnprotected, slot) && !p.HasBit(snapshot.PlaneUncollectible, slot)
}

// HasInheritedNewObject reports whether master has an object of age 0 that worker has too, at
// minWorkerAge or older. That object was allocated before the fork, so the master has not
// collected since. The age excludes equal garbage that both allocated after the fork.
func HasInheritedNewObject(worker, master PageImage, minWorkerAge int) bool {
	slotSize := int(master.SlotSize)
	for slot := range min(len(worker.Slots), len(master.Slots)) / slotSize {
		w, m := worker.Slots[slot*slotSize:][:snapshot.BaseSlotSize], master.Slots[slot*slotSize:][:snapshot.BaseSlotSize]
		if master.isNew(slot) && worker.getAge(slot) >= minWorkerAge && isSameKind(w, m) && bytes.Equal(w[classOffset:], m[classOffset:]) && hasDistinctiveContent(m) {
			return true
		}
	}
	return false
}

// hasDistinctiveContent excludes objects, such as arrays of one element, that both processes
// are likely to allocate in the same slot independently.
func hasDistinctiveContent(slot proc.Struct) bool {
	const minDistinctiveWord, minWordCount = 1 << 32, 3 // A pointer, or at least 5 bytes of text.
	wordCount := 0
	for offset := classOffset; offset < len(slot); offset += 8 {
		if slot.Uint64(offset) >= minDistinctiveWord {
			wordCount++
		}
	}
	return wordCount >= minWordCount
}
