package report

// buildPageMembers returns the JSON members that describe a dump's pages, or nil if
// o.LayoutError is set.
func (o *Objects) buildPageMembers() jsonObject {
	if o.LayoutError != nil {
		return nil
	}
	var fragmentation jsonObject
	if !o.Partial {
		fragmentation = jsonObject{{"sparse_pages", o.Pages.SparseCount}}.appendIfKnown("reclaimable_pages", o.ReclaimablePages)
	}
	if r := o.ReclaimableRange; r != nil {
		fragmentation = append(fragmentation, jsonMember{"reclaimable_pages_min", r.Min}, jsonMember{"reclaimable_pages_max", r.Max})
	}
	fragmentation = append(fragmentation, jsonMember{"classes", takeFirst(o.SparseRetainersByClass, maxJSONRows)}, jsonMember{"sites", takeFirst(o.SparseRetainersByLine, maxJSONRows)})
	return jsonObject{{"pages", o.Pages.Count}, {"fragmentation", fragmentation}}
}
