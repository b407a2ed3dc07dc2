package stacks

import (
	"regexp"
	"strconv"
	"strings"
)

// Kind is the category of code in a frame.
type Kind uint8

// The kinds of frame.
const (
	Ruby      Kind = iota // a method, block or script in Ruby
	CFunc                 // a Ruby method written in C
	Native                // a native function
	Kernel                // a function of the kernel
	Collector             // the collector: a marker, or one of its functions
	Gem                   // a gem or other code group that allocated objects
	File                  // a source file that allocated objects
	Site                  // an allocation site, whose label includes its location in every style
	Class                 // the class of the allocated objects
	Marker                // a synthetic frame: a thread, a lock wait or a truncation
	Root                  // the start of a retention path: a constant, a global variable, a thread or a group of GC roots
	Reference             // a later step of a retention path
)

// String returns the kind's name in legends.
func (k Kind) String() string {
	return [...]string{"Ruby", "C method", "native", "kernel", "collector", "gem", "file", "site", "class", "marker", "root", "reference"}[k]
}

// IsRubyMethod reports whether the kind is that of a frame in a Ruby backtrace.
func (k Kind) IsRubyMethod() bool { return k == Ruby || k == CFunc }

// suffix returns the annotation from which flame graph tools select a colour: _[j]
// for managed code, _[i] for an allocated class and _[k] for the kernel.
func (k Kind) suffix() string {
	return [...]string{"_[j]", "_[c]", "", "_[k]", "_[g]", "", "", "_[j]", "_[i]", "", "", "_[j]"}[k]
}

// FrameID indexes a profile's Frames.
type FrameID int32

// A Frame is one code location. Its strings come from the target process and may
// contain arbitrary bytes.
type Frame struct {
	Kind Kind
	// Owner is the method's class or module, such as "A::B", if known.
	Owner string
	// Singleton marks a method of Owner itself rather than of its instances.
	Singleton bool
	// Name is Ruby's label without the owner ("block in each"), or a symbol.
	Name string
	// Path is a source file, or the library of a native function.
	Path string
	// Line is 0 if unknown.
	Line int
}

// Style is a bit set of formatting options for a frame's name.
type Style uint8

// The styles, each shown on A::B#m.
const (
	Simple    Style = 1 << iota // B#m
	Dotted                      // A.B.m
	Signature                   // A::B#m (b.rb:7)
	Annotated                   // A::B#m_[j]
)

// labelPrefixPattern matches the block, rescue and ensure prefixes of a Ruby label.
var labelPrefixPattern = regexp.MustCompile(`^(?:(?:block(?: \(\d+ levels\))?|rescue|ensure) in )*`)

// Label returns the frame's name in the given style.
func (f Frame) Label(style Style) string {
	label := f.Name
	switch {
	case f.Kind == Class:
		label = style.formatConstantPath(label)
	case f.Owner != "":
		separator := "#"
		if f.Singleton || style&Dotted != 0 {
			separator = "."
		}
		var prefix string
		if strings.Contains(label, " in ") { // Much faster than running the regular expression.
			prefix = labelPrefixPattern.FindString(label)
		}
		label = prefix + style.formatConstantPath(f.Owner) + separator + label[len(prefix):]
	}
	switch {
	case f.Kind == Site && label == "":
		label = f.formatLocation()
	case f.Kind == Site || style&Signature != 0 && f.Path != "":
		label += " (" + f.formatLocation() + ")"
	}
	if style&Annotated != 0 {
		label += f.Kind.suffix()
	}
	return label
}

func (f Frame) formatLocation() string {
	if f.Line == 0 {
		return f.Path
	}
	return f.Path + ":" + strconv.Itoa(f.Line)
}

// formatConstantPath formats the path of a class or module in style s.
func (s Style) formatConstantPath(path string) string {
	// A name such as #<Class:A::B> is not a constant path, and would lose its prefix.
	if _, name, nested := strings.CutLast(path, "::"); s&Simple != 0 && nested && !strings.HasSuffix(path, ">") {
		path = name
	}
	if s&Dotted != 0 {
		path = strings.ReplaceAll(path, "::", ".")
	}
	return path
}

// MarkerFrame returns the frame that represents the thread at the root of a stack.
func (t Thread) MarkerFrame() Frame {
	return Frame{Kind: Marker, Name: "[" + strings.TrimLeft(t.Name+" tid=", " ") + strconv.Itoa(t.ID) + "]"}
}
