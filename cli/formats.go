package cli

import (
	"io"
	"slices"

	"github.com/spf13/cobra"

	"gcview/views/report"
)

// A document is a result that has each of documentFormats.
type document interface {
	WriteText(io.Writer) error
	WriteJSON(io.Writer) error
	WriteHTML(io.Writer) error
}

var documentFormats = map[string]func(document, io.Writer) error{
	"text": document.WriteText, "json": document.WriteJSON, "html": document.WriteHTML,
}

// heapSnapshotFormat is the format of Chrome DevTools. It needs only the object graph.
const heapSnapshotFormat = "heapsnapshot"

// A reportFormat is a value of report's --format. Each but heapSnapshotFormat has either
// write or newStream.
type reportFormat struct {
	name  string
	write func(*report.Report, io.Writer) error
	// newStream is for a format that lists every pause, and is therefore written while
	// the source is read.
	newStream func(io.Writer) report.Stream
	// listsCollections is true if the format contains nothing else.
	listsCollections bool
}

// reportFormats starts with the default.
var reportFormats = []reportFormat{
	{name: "text", write: (*report.Report).WriteText},
	{name: "json", write: (*report.Report).WriteJSON},
	{name: "html", write: (*report.Report).WriteHTML},
	{name: "csv", write: (*report.Report).WriteCSV, listsCollections: true},
	{name: "profiler", write: (*report.Report).WriteProfilerTable, listsCollections: true},
	{name: "png", write: (*report.Report).WritePNG},
	{name: heapSnapshotFormat},
	{name: "perfetto", newStream: report.NewPerfettoStream},
	{name: "pauses-csv", newStream: report.NewPauseCSVStream},
}

func listReportFormats() (names []string) {
	for _, format := range reportFormats {
		names = append(names, format.name)
	}
	return names
}

// getFormat returns the entry of f.format in reportFormats.
func (f *reportFlags) getFormat() reportFormat {
	return reportFormats[slices.Index(listReportFormats(), f.format)]
}

// inferFormat returns format if cmd has --format, or if the extension of path names no
// format. Otherwise it returns the extension, which must be one of supported.
func inferFormat(cmd *cobra.Command, format, path string, supported []string) (string, error) {
	if cmd.Flags().Changed("format") {
		return format, nil
	}
	if extension := parseExtension(path); slices.Contains(supported, extension) {
		return extension, nil
	}
	return format, checkExtension(path, append(slices.Sorted(slices.Values(supported)), "txt")...)
}
