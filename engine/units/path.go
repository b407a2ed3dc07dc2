package units

import (
	"regexp"
	"strings"
)

var plainWordPattern = regexp.MustCompile(`^[\w./:,+@-]+$`)

// QuotePath returns path as one argument of a suggested command in a POSIX shell. The
// argument is never taken for a flag or a pid.
func QuotePath(path string) string {
	if strings.HasPrefix(path, "-") || strings.Trim(path, "0123456789") == "" {
		path = "./" + path
	}
	return QuoteArgument(path)
}

// QuoteArgument returns text as one word in a POSIX shell.
func QuoteArgument(text string) string {
	if plainWordPattern.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
