package flame

import (
	"regexp"

	"github.com/charmbracelet/x/ansi"
)

// removablePatterns match the parts removed from a name, in order, until it fits
// its box: directories, namespaces, the owner and the block prefix. The SVG's
// script also applies them.
var removablePatterns = []*regexp.Regexp{
	regexp.MustCompile(`[^ (#<]*/\b`),
	regexp.MustCompile(`\w+::`),
	regexp.MustCompile(`\b[A-Z]\w*[#.]`),
	regexp.MustCompile(`^block (\(\d+ levels\) )?in `),
}

// shortenLabel shortens text to at most columns cells, keeping its most specific
// part.
func shortenLabel(text string, columns int) string {
	for _, part := range removablePatterns {
		if ansi.StringWidth(text) <= columns {
			return text
		}
		text = part.ReplaceAllLiteralString(text, "")
	}
	return ansi.Truncate(text, columns, "…")
}

// truncatePathLeft shortens path to at most columns cells by removing its start.
func truncatePathLeft(path string, columns int) string {
	if excess := ansi.StringWidth(path) - columns; excess > 0 {
		return ansi.TruncateLeft(path, excess+1, "…")
	}
	return path
}
