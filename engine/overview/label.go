package overview

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// maxCommandBytes bounds the part of a command line that is parsed.
const maxCommandBytes = 1024

var (
	// inlineProgramOption matches the options after which Ruby has no script: -e and -.
	inlineProgramOption = regexp.MustCompile(`^-([acdlnpsvwW]*e|$)`)
	// optionsWithValue lists Ruby's options whose value may be a separate argument.
	optionsWithValue = []string{"-I", "-r", "-C", "-E", "--enable", "--disable", "--encoding"}
	urlCredentials   = regexp.MustCompile(`://\S*@`)
)

// RemoveArguments returns the part of command that identifies a process without its
// arguments, which may be secrets: the names of the program and of Ruby's script, or a
// server's title up to its first option or assignment, without the credentials of URLs.
func RemoveArguments(command string) string {
	words := strings.Fields(command[:min(len(command), maxCommandBytes)])
	if len(words) == 0 {
		return ""
	}
	if len(command) > maxCommandBytes && len(words) > 1 {
		words = words[:len(words)-1] // A truncated URL may have lost the end of its credentials.
	}
	switch program := path.Base(words[0]); {
	case strings.Contains(words[0], "://") || strings.Contains(words[0], "="):
	case strings.HasPrefix(program, "ruby"):
		return strings.TrimSpace(program + " " + findScriptName(words[1:]))
	case strings.Contains(words[0], "/"):
		return program
	}
	if i := slices.IndexFunc(words[1:], func(word string) bool { return word[0] == '-' }); i >= 0 {
		words = words[:i+1]
	}
	title := strings.Join(words, " ")
	if strings.Contains(title, "@") {
		title = urlCredentials.ReplaceAllString(title, "://")
	}
	if i := strings.IndexAny(title, "=?"); i >= 0 {
		title = title[:i+1] + "…"
	}
	return title
}

func findScriptName(args []string) string {
	for i := 0; i < len(args) && !inlineProgramOption.MatchString(args[i]); i++ {
		if args[i][0] != '-' {
			return path.Base(args[i])
		}
		if slices.Contains(optionsWithValue, args[i]) {
			i++
		}
	}
	return ""
}
