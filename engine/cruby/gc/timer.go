package gc

// TimerStart returns the process's CPU clock, in nanoseconds, at the start of the latest
// timed pause, or from 3.3 of the latest timed marking. It is 0 before 3.1.
func (s *Sample) TimerStart() int64 {
	offset, ok := s.Layout.FieldOffsets["marking_time"]
	if !ok {
		if offset, ok = s.Layout.FieldOffsets["time"]; !ok {
			return 0
		}
	}
	// The start time is the struct timespec that follows the total.
	return s.Raw.Int64(offset+8)*1e9 + s.Raw.Int64(offset+16)
}
