package report

import (
	"errors"
	"fmt"
	"image/png"
	"io"

	"gcview/heapmap"
)

// WritePNG writes the heap map of the last snapshot.
func (r *Report) WritePNG(w io.Writer) error {
	if r.Objects != nil && r.Objects.LayoutError != nil {
		return fmt.Errorf("cannot draw a heap map: %w", r.Objects.LayoutError)
	}
	if r.Last.Source.RubyInferred && len(r.Last.Pools) == 0 { // The source is a trace of a dump with an unknown heap layout.
		return errors.New("cannot draw a heap map: the slot sizes of the recorded dump are unknown")
	}
	return png.Encode(w, heapmap.RenderImage(r.Last))
}
