// Package sanitize escapes untrusted text so that a terminal cannot interpret it as
// control sequences.
package sanitize

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// EscapeLine returns s as one line that is safe on a terminal. Control characters,
// invisible formatting and bytes that are not UTF-8 become Go escapes.
func EscapeLine(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return s
	}
	quoted := strconv.QuoteToGraphic(s)
	return quoteUnescaper.Replace(quoted[1 : len(quoted)-1])
}

// quoteUnescaper reverses the escaping of double quotes and backslashes, which only
// a quoted string needs.
var quoteUnescaper = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
