package flame

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/units"
)

// maxProfileBytes limits the decompressed size of a profile that is read. A full frame
// buffer of the default size is about 400 MB as collapsed stacks.
const maxProfileBytes = 1 << 30

var (
	errTooLarge    = fmt.Errorf("the profile is larger than the limit of %s", units.FormatBytes(maxProfileBytes))
	errWeightRange = errors.New("a weight is negative, or the weights sum to more than 2^62")
)

const byteOrderMark = "\ufeff"

// collapsedPattern matches the first line of collapsed stacks, or the start of a line
// that is longer than the prefix.
var collapsedPattern = regexp.MustCompile(`^[^{"\n][^\n]*( \d+[ \t]*\r?(\n|$)|;[^\n]*$)`)

// DetectFormat returns the format of a file that starts with prefix, after
// decompression. ok is false if it is not a profile.
func DetectFormat(prefix []byte) (format options.Format, ok bool) {
	text := bytes.TrimSpace(bytes.TrimPrefix(prefix, []byte(byteOrderMark)))
	switch {
	case bytes.HasPrefix(prefix, []byte(jfrMagic)):
		return options.JFR, true
	case bytes.HasPrefix(prefix, []byte("\x0a\x04\x08")): // the first sample type
		return options.Pprof, true
	case bytes.HasPrefix(text, []byte("--- ")):
		return options.Text, true
	case bytes.HasPrefix(text, []byte("<?xml")):
		return options.FlameGraph, true
	case bytes.HasPrefix(text, []byte("<!DOCTYPE html>")):
		return options.Tree, true
	}
	return options.Collapsed, !bytes.Contains(text, []byte(`"type"`)) && collapsedPattern.Match(text)
}

// Read reads a profile that [Write] wrote in format. Its frames keep their labels but
// not their kinds, except for [stacks.Class]. If hasTotals is false, the format stores
// one counter of unknown unit, which is then both the sample count and the total.
func Read(r io.Reader, format options.Format) (p *stacks.Profile, hasTotals bool, err error) {
	readFormat := map[options.Format]func(*profileReader, io.Reader) error{
		options.Collapsed: (*profileReader).readCollapsed, options.Pprof: (*profileReader).readPprof, options.JFR: (*profileReader).readJFR,
	}[format]
	if readFormat == nil {
		return nil, false, errors.New("text, a flame graph and a tree omit small stacks; save the profile as .pb.gz, .jfr or .collapsed")
	}
	reader := &profileReader{Builder: stacks.NewBuilder(stacks.Info{}, math.MaxInt)}
	limited := &io.LimitedReader{R: r, N: maxProfileBytes + 1}
	if err = readFormat(reader, limited); limited.N == 0 {
		err = errTooLarge
	}
	if err != nil {
		return nil, false, err
	}
	return reader.Profile(), reader.hasTotals, nil
}

// A profileReader accumulates the stacks of one file.
type profileReader struct {
	*stacks.Builder
	hasTotals bool
	weightSum int64
}

// addStack is like [stacks.Builder.AddTotal], but rejects weights whose sums would
// overflow.
func (r *profileReader) addStack(stack []stacks.FrameID, sampleCount, total int64) error {
	const maxWeightSum = 1 << 62
	if min(sampleCount, total) < 0 || max(sampleCount, total) > maxWeightSum-r.weightSum {
		return errWeightRange
	}
	r.weightSum += max(sampleCount, total)
	r.AddTotal(stack, sampleCount, total)
	return nil
}

// setEvent sets the event from the first line of [formatCaption].
func (r *profileReader) setEvent(caption string) error {
	name, _, _ := strings.Cut(caption, ":")
	if r.Event = stacks.Event(name); !slices.Contains(stacks.ListEvents(), r.Event) {
		return errors.New("the profile does not name its event, so gcview did not write it")
	}
	return nil
}

func (r *profileReader) readPprof(input io.Reader) error {
	parsed, err := profile.Parse(input)
	if err != nil {
		return err
	}
	if len(parsed.SampleType) != 2 || len(parsed.Comments) == 0 {
		parsed.Comments = []string{""}
	}
	if err := r.setEvent(parsed.Comments[0]); err != nil {
		return err
	}
	r.hasTotals, r.Interval, r.Duration = true, parsed.Period, time.Duration(parsed.DurationNanos)
	idsByFunction := map[*profile.Function]stacks.FrameID{}
	for _, function := range parsed.Function {
		idsByFunction[function] = r.InternFrame(stacks.Frame{Name: function.Name})
	}
	var stack []stacks.FrameID
	for _, sample := range parsed.Sample {
		locations := sample.Location
		stack = stack[:0]
		if classes := sample.Label["class"]; len(classes) > 0 {
			stack = append(stack, r.InternFrame(stacks.Frame{Kind: stacks.Class, Name: classes[0]}))
			if r.Event == stacks.Alloc && len(locations) > 0 { // The first location repeats the class.
				locations = locations[1:]
			}
		}
		for _, location := range locations {
			for _, line := range location.Line {
				stack = append(stack, idsByFunction[line.Function])
			}
		}
		if err := r.addStack(stack, sample.Value[0], sample.Value[1]); err != nil {
			return err
		}
	}
	return nil
}

// classLabelPattern matches a constant path, or a class frame with [stacks.Annotated].
// A method's label has a # or a dot after its owner.
var classLabelPattern = regexp.MustCompile(`^(\p{Lu}[\pL\pN_:]*|.*_\[i\])$`)

func (r *profileReader) readCollapsed(input io.Reader) error {
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, maxProfileBytes)
	idsByLabel := map[string]stacks.FrameID{}
	var stack []stacks.FrameID
	for lineNumber := 1; lines.Scan(); lineNumber++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte(byteOrderMark)))
		if len(line) == 0 {
			continue
		}
		if bytes.ContainsRune(line, '\r') {
			return fmt.Errorf("line %d contains a carriage return; lines must end with LF or CRLF", lineNumber)
		}
		labels, countText, _ := bytes.CutLast(line, []byte(" "))
		count, err := strconv.ParseInt(string(countText), 10, 64)
		if err != nil {
			return fmt.Errorf("line %d does not end with a count; the collapsed stacks may be truncated", lineNumber)
		}
		stack = stack[:0]
		for label := range bytes.SplitSeq(labels, []byte(";")) {
			id, isKnown := idsByLabel[string(label)]
			if !isKnown {
				frame := stacks.Frame{Name: strings.ReplaceAll(string(label), `\x3b`, ";")}
				if classLabelPattern.Match(label) {
					frame.Kind = stacks.Class
				}
				id = r.InternFrame(frame)
				idsByLabel[string(label)] = id
			}
			stack = append(stack, id)
		}
		slices.Reverse(stack)
		if err := r.addStack(stack, count, count); err != nil {
			return fmt.Errorf("line %d: %w", lineNumber, err)
		}
	}
	return lines.Err()
}
