package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlockPattern  = regexp.MustCompile("(?s)```.*?```")
	codeSpanPattern   = regexp.MustCompile("`[^`\n]*`")
	linkTargetPattern = regexp.MustCompile(`\]\(([^):]+)\)`) // A URL contains a colon.
	headingPattern    = regexp.MustCompile(`(?m)^#+ (.+)`)
	// GitHub deletes these characters from a heading to form its anchor.
	punctuationPattern = regexp.MustCompile(`[^\w -]`)
)

// TestDocLinksResolve checks that the file and the anchor of each relative link exist.
func TestDocLinksResolve(t *testing.T) {
	t.Parallel()
	pagePaths, _ := filepath.Glob("docs/*.md") // The pattern is valid.
	linkCount := 0
	for _, pagePath := range append(pagePaths, "README.md", "CHANGELOG.md") {
		text := codeSpanPattern.ReplaceAllString(readProse(t, pagePath), "")
		for _, link := range linkTargetPattern.FindAllStringSubmatch(text, -1) {
			linkCount++
			targetPath, anchor, hasAnchor := strings.Cut(link[1], "#")
			if targetPath == "" {
				targetPath = filepath.Base(pagePath)
			}
			targetPath = filepath.Join(filepath.Dir(pagePath), targetPath)
			if _, err := os.Stat(targetPath); err != nil {
				t.Errorf("%s: link %s: %v", pagePath, link[1], err)
			} else if hasAnchor && !slices.Contains(listAnchors(readProse(t, targetPath)), anchor) {
				t.Errorf("%s: link %s: no heading of %s has that anchor", pagePath, link[1], targetPath)
			}
		}
	}
	if linkCount == 0 {
		t.Error("the docs contain no link")
	}
}

// readProse returns the Markdown file at path without its fenced code blocks.
func readProse(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return codeBlockPattern.ReplaceAllString(string(content), "")
}

// listAnchors returns the anchor of each heading in markdown.
func listAnchors(markdown string) (anchors []string) {
	for _, heading := range headingPattern.FindAllStringSubmatch(markdown, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuationPattern.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}
