package report

import (
	"encoding/csv"
	"fmt"
	"io"
	"iter"
	"strconv"

	"gcview/engine/snapshot"
)

func formatInt(n int64) string { return strconv.FormatInt(n, 10) }

func formatFloat(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }

// iterateNumericFields yields the name and exact value of each time and count field
// of r. An unknown value is "".
func iterateNumericFields(r *snapshot.Record) iter.Seq2[string, string] {
	return func(yield func(name, number string) bool) {
		for _, field := range snapshot.RecordTimeFields {
			if !yield(field.Name, field.Pointer(r).FormatOr(formatFloat, "")) {
				return
			}
		}
		for _, field := range snapshot.RecordCountFields {
			if !yield(field.Name, field.Pointer(r).FormatOr(formatInt, "")) {
				return
			}
		}
	}
}

// WriteCSV writes one row per record, with the JSON keys as column names. Unknown
// values are empty.
func (r *Report) WriteCSV(w io.Writer) error {
	rows := csv.NewWriter(w)
	row := []string{"gc", "cycles", "majors", "major_by", "gc_by"}
	for name := range iterateNumericFields(&snapshot.Record{}) {
		row = append(row, name)
	}
	if err := rows.Write(append(row, cycleKeys[:]...)); err != nil {
		return err
	}
	formatCycle := r.newCycleFormatter()
	for i := range r.Records {
		record := &r.Records[i]
		row = append(row[:0], formatInt(record.GC), formatInt(record.CycleCount), formatInt(record.MajorCount), record.Reason.MajorBy(), record.Reason.GCBy())
		for _, number := range iterateNumericFields(record) {
			row = append(row, number)
		}
		cells := formatCycle(i)
		if err := rows.Write(append(row, cells[:]...)); err != nil {
			return err
		}
	}
	rows.Flush()
	return rows.Error()
}

// WriteProfilerTable writes the table of GC::Profiler.report, with a dash for
// unknown values. Like Ruby, it writes nothing if there are no records.
func (r *Report) WriteProfilerTable(w io.Writer) error {
	if len(r.Records) == 0 {
		return nil
	}
	_, err := fmt.Fprintf(w, "GC %d invokes.\nIndex    Invoke Time(sec)       Use Size(byte)     Total Size(byte)"+
		"         Total Object                    GC Time(ms)\n", r.Last.Cycle)
	for i := 0; i < len(r.Records) && err == nil; i++ {
		record := &r.Records[i]
		_, err = fmt.Fprintf(w, "%5d %19s %20s %20s %20s %30s\n", i+1,
			record.InvokeTime.FormatOr(func(s float64) string { return fmt.Sprintf("%.3f", s) }, unknownPlaceholder),
			record.HeapUseSize.FormatOr(formatInt, unknownPlaceholder), record.HeapTotalSize.FormatOr(formatInt, unknownPlaceholder), record.HeapTotalObjects.FormatOr(formatInt, unknownPlaceholder),
			record.GCTime.FormatOr(func(s float64) string { return fmt.Sprintf("%.20f", s*1000) }, unknownPlaceholder))
	}
	return err
}

// unknownPlaceholder represents an unknown value in text output.
const unknownPlaceholder = "-"
