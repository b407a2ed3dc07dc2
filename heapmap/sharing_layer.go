package heapmap

import (
	"fmt"
	"math"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// maxSharingSamples limits the pages that are looked up for one pixel.
const maxSharingSamples = 8

// A sharingLayer shows the fraction of each pixel's memory that is shared with a fork.
type sharingLayer struct {
	Layer
	legend   fractionLegend
	sharing  *snapshot.Sharing
	pageSize snapshot.Address
}

// NewSharingLayer returns a layer of [snapshot.Sharing] for one map.
func NewSharingLayer() *Layer {
	l := &sharingLayer{legend: newFractionLegend("private", "shared")}
	l.Layer = Layer{Name: "sharing", Legend: l.legend, Prepare: l.prepareFrame, paintSlots: l.paintSlotRange, paintPages: l.paintPageRange}
	return &l.Layer
}

func (l *sharingLayer) prepareFrame(s *snapshot.Snapshot) bool {
	l.sharing, l.pageSize, l.Notice = s.Sharing, snapshot.Address(s.PageSize), ""
	if s.Sharing == nil {
		if !s.Source.Traits().IsRealTime {
			l.Notice = "This source has no sharing layer. It shows which pages a running process shares with its master or its workers."
		}
		return false
	}
	sharedBytes, residentBytes := s.Sharing.SharedBytes, s.Sharing.SharedBytes+s.Sharing.PrivateBytes
	age := fmt.Sprintf("read within %.0f s", max(1, math.Ceil(s.Time-s.Sharing.Time)))
	if sharedBytes == 0 {
		l.Notice = fmt.Sprintf("This process shares none of its %s of heap pages (%s).", units.FormatBytes(residentBytes), age)
		if s.Source.MasterPID == 0 {
			l.Notice += " Only a forked worker and its master do."
		}
		return false
	}
	l.Note = fmt.Sprintf("%s of %s shared, %s", units.FormatBytes(sharedBytes), units.FormatBytes(residentBytes), age)
	return true
}

func (l *sharingLayer) paintSlotRange(p *snapshot.Page, first, end int) *Swatch {
	firstBit, lastBit := p.Address(first)%l.pageSize/snapshot.SystemPageSize, (p.Address(end)-1)%l.pageSize/snapshot.SystemPageSize
	return l.selectSwatch(l.sharing.FindPage(p.Start).CountPages(uint16(2)<<lastBit - uint16(1)<<firstBit))
}

func (l *sharingLayer) paintPageRange(pages []*snapshot.Page, _ float64) *Swatch {
	var sharedTotal, privateTotal int
	for i := 0; i < len(pages); i += ceilDiv(len(pages), maxSharingSamples) {
		sharedCount, privateCount := l.sharing.FindPage(pages[i].Start).CountPages(math.MaxUint16)
		sharedTotal, privateTotal = sharedTotal+sharedCount, privateTotal+privateCount
	}
	return l.selectSwatch(sharedTotal, privateTotal)
}

// selectSwatch returns [UnknownSwatch] for memory that is not resident, or is newer than
// the reading.
func (l *sharingLayer) selectSwatch(sharedCount, privateCount int) *Swatch {
	if sharedCount+privateCount == 0 {
		return UnknownSwatch
	}
	return l.legend.selectSwatch(sharedCount, sharedCount+privateCount)
}
