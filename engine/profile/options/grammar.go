package options

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"gcview/engine/profile/stacks"

	"github.com/spf13/pflag"
)

// The minimum dimensions, in pixels, of an SVG that fits its controls.
const (
	minImageWidth  = 200
	minFrameHeight = 4
)

// An option is one key of the option string and its equivalent flag.
type option struct {
	key             string
	flag, shorthand string // flag is empty if the option exists only in the option string
	// usage names the value in backquotes, as pflag requires.
	usage string
	set   func(o *Options, value string) error
	arity valueArity
}

type valueArity uint8

const (
	noValue valueArity = iota
	optionalValue
	requiredValue
)

func newBoolOption(key, flag, short, usage string, set func(*Options)) option {
	return option{key, flag, short, usage, func(o *Options, _ string) error { set(o); return nil }, noValue}
}

func newValueOption(key, flag, short, usage string, set func(*Options, string) error) option {
	return option{key, flag, short, usage, set, requiredValue}
}

func newStyleOption(key, short, usage string, s stacks.Style) option {
	return newBoolOption(key, key, short, usage, func(o *Options) { o.Style |= s })
}

func newIntOption(key, short, usage string, minValue int, field func(*Options) *int) option {
	return newValueOption(key, key, short, usage, func(o *Options, s string) (err error) {
		*field(o), err = parseInt(s, minValue)
		return err
	})
}

// newRowCountOption returns an option that enables a section of the text output.
// Its optional value limits the row count.
func newRowCountOption(key string, field func(*Options) *int) option {
	return option{key: key, arity: optionalValue, set: func(o *Options, s string) (err error) {
		o.Format, *field(o) = Text, math.MaxInt
		if s != "" {
			*field(o), err = parseInt(s, 0)
		}
		return err
	}}
}

// newGraphOption returns an option that selects format. Its optional value selects
// the counter.
func newGraphOption(key string, format Format) option {
	return option{key: key, arity: optionalValue, set: func(o *Options, s string) error {
		o.Format = format
		switch s {
		case "samples":
			o.Counter = Samples
		case "total":
			o.Counter = Total
		case "":
		default:
			return errors.New("expected samples or total")
		}
		return nil
	}}
}

func setEvent(o *Options, s string) error {
	if !slices.Contains(stacks.ListEvents(), stacks.Event(s)) {
		return errors.New("expected one of " + formatEventNames())
	}
	o.Event = stacks.Event(s)
	return nil
}

func formatEventNames() string {
	var names []string
	for _, event := range stacks.ListEvents() {
		names = append(names, string(event))
	}
	return strings.Join(names, ", ")
}

// listOptions lists every option.
func listOptions() []option {
	all := []option{
		newValueOption("event", "event", "e", "`EVENT` to sample: "+formatEventNames()+" (default cpu; for a file, sites if it has them, else retained)", setEvent),
		newValueOption("duration", "duration", "d", "collect for `SECONDS` (default 60, or until CMD ends)",
			func(o *Options, s string) (err error) { o.Duration, err = parseDuration(s); return err }),
		newValueOption("interval", "interval", "i", "`INTERVAL` between samples: a time such as 1.5ms (default 10ms), or bytes for alloc and malloc",
			func(o *Options, s string) error { o.interval = s; return nil }),
		newValueOption("file", "file", "f", "write to `FILE`, whose extension picks the output; %p is the pid, %t the time",
			func(o *Options, s string) error { o.File = s; return nil }),
		newIntOption("jstackdepth", "j", "keep at most `N` frames of a stack (default 2048)", 1, func(o *Options) *int { return &o.Depth }),
		newIntOption("framebuf", "b", "store at most `N` frames in all (default 10000000)", 1, func(o *Options) *int { return &o.FrameBuffer }),
		newBoolOption("threads", "threads", "t", "separate stacks by thread", func(o *Options) { o.Threads = true }),
		newBoolOption("workers", "workers", "", "also sample the workers that the process forks", func(o *Options) { o.Workers = true }),
		newBoolOption("syncwalk", "sync-walk", "", "stop a thread while its stack is read", func(o *Options) { o.SyncWalk = true }),
		newBoolOption("alluser", "all-user", "", "sample user code only (cpu)", func(o *Options) { o.Ring = RingUser }),
		newBoolOption("allkernel", "all-kernel", "", "sample the kernel only (cpu)", func(o *Options) { o.Ring = RingKernel }),
		newBoolOption("nopause", "no-pause", "", "do not stop the process for a heap snapshot; the result is approximate", func(o *Options) { o.NoPause = true }),
		newValueOption("maxpause", "max-pause", "", "refuse a heap snapshot that would stop the process for over `SECONDS` (default 2)",
			func(o *Options, s string) (err error) { o.MaxPause, err = parseDuration(s); return err }),

		newStyleOption("simple", "s", "drop namespaces: B#m for A::B#m", stacks.Simple),
		newStyleOption("dot", "", "write A.B.m for A::B#m", stacks.Dotted),
		newStyleOption("sig", "g", "add (path:line) to names", stacks.Signature),
		newStyleOption("ann", "a", "add the frame's kind to names, such as _[j] for Ruby", stacks.Annotated),
		newBoolOption("samples", "samples", "", "graphs count samples (default for cpu, itimer, wall, lock)", func(o *Options) { o.Counter = Samples }),
		newBoolOption("total", "total", "", "graphs sum time or bytes (default for alloc, gc, malloc, retained, sites)", func(o *Options) { o.Counter = Total }),

		newValueOption("title", "title", "", "`TITLE` of the flame graph", func(o *Options, s string) error { o.Title = s; return nil }),
		newIntOption("width", "", "width of the flame graph in `PIXELS` (default 1200)", minImageWidth, func(o *Options) *int { return &o.Width }),
		newIntOption("height", "", "height of one frame in `PIXELS` (default 16)", minFrameHeight, func(o *Options) *int { return &o.Height }),
		newValueOption("minwidth", "minwidth", "", "omit frames narrower than `PIXELS` (default 0.25)",
			func(o *Options, s string) (err error) { o.MinWidth, err = parsePixels(s); return err }),
		newBoolOption("reverse", "reverse", "", "merge stacks from the leaf", func(o *Options) { o.Reverse = true }),

		newBoolOption("summary", "", "", "", func(o *Options) { o.Format = Text }),
		newRowCountOption("traces", func(o *Options) *int { return &o.Traces }),
		newRowCountOption("flat", func(o *Options) *int { return &o.Flat }),
		newGraphOption("collapsed", Collapsed), newGraphOption("folded", Collapsed),
		newGraphOption("flamegraph", FlameGraph), newGraphOption("svg", FlameGraph),
		newGraphOption("tree", Tree),
		newBoolOption("jfr", "", "", "", func(o *Options) { o.Format = JFR }),
		newBoolOption("pprof", "", "", "", func(o *Options) { o.Format = Pprof }),
	}
	for _, action := range ListActions() {
		all = append(all, newBoolOption(string(action), "", "", "", func(o *Options) { o.Action = action }))
	}
	return all
}

// Parse applies an option string such as "start,event=alloc,file=%p.svg". There is
// no quoting, and a later option overrides an earlier one.
func (o *Options) Parse(s string) error {
	all := listOptions()
	for token := range strings.SplitSeq(s, ",") {
		if token == "" {
			continue
		}
		key, value, hasValue := strings.Cut(token, "=")
		i := slices.IndexFunc(all, func(opt option) bool { return opt.key == key })
		if i < 0 {
			return fmt.Errorf("unknown option %q", key)
		}
		if err := all[i].apply(o, value, hasValue); err != nil {
			return fmt.Errorf("option %q: %w", token, err)
		}
	}
	return nil
}

func (opt option) apply(o *Options, value string, hasValue bool) error {
	switch {
	case hasValue && opt.arity == noValue:
		return errors.New("takes no value")
	case value == "" && (hasValue || opt.arity == requiredValue):
		return errors.New("needs a value")
	}
	return opt.set(o, value)
}

// AddFlags declares the flags of async-profiler's launcher, which write to o.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.FuncP("output", "o", "`OUTPUT`: summary, traces[=N], flat[=N], collapsed, svg, tree, jfr or pprof; "+
		"further options may follow after commas", o.Parse)
	flags.BoolFuncP("version", "v", "the same as the action version", func(string) error { return o.Parse(string(Version)) })
	for _, opt := range listOptions() {
		switch {
		case opt.flag == "":
		case opt.arity == noValue:
			// pflag passes "true" for a flag without a value.
			flags.BoolFuncP(opt.flag, opt.shorthand, opt.usage, func(s string) error { return opt.apply(o, "", s != "true") })
		default:
			flags.FuncP(opt.flag, opt.shorthand, opt.usage, func(s string) error { return opt.apply(o, s, true) })
		}
	}
}
