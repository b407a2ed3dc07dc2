package main

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// TestTroubleshootingMessagesExistInSource checks that each message in the first
// column of docs/troubleshooting.md is unique and matches a string literal in the
// source.
func TestTroubleshootingMessagesExistInSource(t *testing.T) {
	page, err := os.ReadFile("docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	literals, seen := collectStringLiterals(t), map[string]bool{}
	quoted, placeholder := regexp.MustCompile("`(.+?)`"), regexp.MustCompile(` ?(\b(N|NAME|FILE)\b|…) ?`)
	for _, cell := range regexp.MustCompile(`(?m)^\| (.+?) \|`).FindAllString(string(page), -1) {
		for _, quote := range quoted.FindAllStringSubmatch(cell, -1) {
			message := quote[1]
			if !regexp.MustCompile(placeholder.ReplaceAllString(regexp.QuoteMeta(message), ".*")).MatchString(literals) {
				t.Errorf("no string literal in the source matches %q", message)
			}
			if seen[message] {
				t.Errorf("%q is listed twice", message)
			}
			seen[message] = true
		}
	}
	if len(seen) == 0 {
		t.Error("the page quotes no message")
	}
}

// collectStringLiterals returns the string literals of all non-test Go files, one
// per line.
func collectStringLiterals(t *testing.T) string {
	var literals strings.Builder
	err := fs.WalkDir(os.DirFS("."), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
		for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
			if kind == token.STRING {
				text, _ = strconv.Unquote(text) // The file compiles, so the literal is valid.
				literals.WriteString(text + "\n")
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return literals.String()
}
