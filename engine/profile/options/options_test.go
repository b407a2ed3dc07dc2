package options

import (
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"gcview/engine/profile/stacks"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"
)

func parseOptionString(s string) (Options, error) {
	o := Default()
	if err := o.Parse(s); err != nil {
		return o, err
	}
	err := o.Resolve()
	return o, err
}

func parseFlagLine(line string) (Options, error) {
	o := Default()
	flags := pflag.NewFlagSet("profile", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o.AddFlags(flags)
	if err := flags.Parse(strings.Fields(line)); err != nil {
		return o, err
	}
	err := o.Resolve()
	return o, err
}

func TestOptionStringAndFlagsAreEquivalent(t *testing.T) {
	expected := Options{
		Action: Collect, Duration: 2500 * time.Millisecond, File: "x.txt",
		Event: stacks.CPU, Interval: 1_500_000, Depth: 9, FrameBuffer: 99, SyncWalk: true, Ring: RingUser,
		Format: FlameGraph, Counter: Total, Threads: true, Title: "a=b", Width: 800, Height: 20, MinWidth: 1.5, Reverse: true,
		Style: stacks.Simple | stacks.Dotted | stacks.Signature | stacks.Annotated,
	}
	for line, read := range map[string]func(string) (Options, error){
		"event=cpu,duration=2.5,interval=1.5ms,file=x.txt,jstackdepth=9,framebuf=99,syncwalk,allkernel,alluser,svg=total," +
			"threads,title=a=b,width=800,height=20,minwidth=1.5,reverse,simple,dot,sig,ann,": parseOptionString,
		"-e cpu -d 2.5 -i 1.5ms -f x.txt -j 9 -b 99 --sync-walk --all-kernel --all-user -o svg --total " +
			"-t --title a=b --width 800 --height 20 --minwidth 1.5 --reverse -s --dot -ga": parseFlagLine,
	} {
		got, err := read(line)
		if diff := cmp.Diff(expected, got, cmpopts.IgnoreUnexported(Options{})); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", line, err, diff)
		}
	}
}

func TestActions(t *testing.T) {
	for _, action := range ListActions() {
		if o, err := parseOptionString("start," + string(action)); err != nil || o.Action != action {
			t.Errorf("%s gives %s, %v", action, o.Action, err)
		}
	}
	if o, err := parseFlagLine("-v"); err != nil || o.Action != Version {
		t.Errorf("-v gives %s, %v", o.Action, err)
	}
}

func TestIntervalUsesEventUnit(t *testing.T) {
	for s, expected := range map[string]int64{
		"interval=1.5ms": 1_500_000, "interval=10m": 10_000_000, "interval=250us": 250_000, "interval=250µs": 250_000,
		"interval=1S": 1e9, "interval=999999": 999_999, "interval=.5s": 5e8, "interval=0x10k": 16_000,
		"interval=500k,event=alloc": 500_000, "event=alloc,interval=2MiB": 2 << 20,
	} {
		if o, err := parseOptionString(s); err != nil || o.Interval != expected {
			t.Errorf("%s gives %d, %v; expected %d", s, o.Interval, err, expected)
		}
	}
}

func TestFormat(t *testing.T) {
	type outputSelection struct {
		format       Format
		traces, flat int
	}
	for s, expected := range map[string]outputSelection{
		"":                        {Text, 200, 200},
		"file=a.txt":              {Text, 200, 200},
		"summary":                 {Text, 0, 0},
		"traces=5,flat":           {Text, 5, math.MaxInt},
		"file=a.svg,flat=3":       {Text, 0, 3},
		"file=a.svg":              {format: FlameGraph},
		"file=A.SVG":              {format: FlameGraph},
		"file=a.html":             {format: Tree},
		"file=a.jfr":              {format: JFR},
		"file=a.folded":           {format: Collapsed},
		"file=a.collapsed":        {format: Collapsed},
		"file=a.pb.gz":            {format: Pprof},
		"file=a.pprof":            {format: Pprof},
		"file=a.html,flamegraph":  {format: FlameGraph},
		"jfr,tree,folded=samples": {format: Collapsed},
	} {
		o, err := parseOptionString(s)
		if got := (outputSelection{o.Format, o.Traces, o.Flat}); err != nil || got != expected {
			t.Errorf("%q gives %v, %v; expected %v", s, got, err, expected)
		}
	}
}

func TestErrorMessagesIncludeCause(t *testing.T) {
	for s, expected := range map[string]string{
		"start,thread":             `unknown option "thread"`,
		"event=cycles":             "expected one of cpu, itimer",
		"event=":                   "needs a value",
		"file":                     "needs a value",
		"threads=yes":              "takes no value",
		"svg=bytes":                "expected samples or total",
		"jstackdepth=0":            "whole number from 1",
		"framebuf=99999999999":     "whole number from 1",
		"width=5":                  "whole number from 200",
		"flat=-1":                  "whole number from 0",
		"minwidth=NaN":             "number of pixels",
		"duration=0":               "seconds above 0",
		"interval=0":               "expected a time",
		"interval=-1ms":            "expected a time",
		"interval=10 minutes":      "expected a time",
		"interval=99999999999s":    "expected a time",
		"event=alloc,interval=1ms": "expected a size",
		"event=gc,interval=1ms":    "counts every collection",
		"event=wall,allkernel":     "apply to the cpu event",
	} {
		if _, err := parseOptionString(s); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q gives %v, expected %q", s, err, expected)
		}
	}
}

func TestExpandPath(t *testing.T) {
	now := time.Date(2026, 3, 4, 15, 6, 7, 0, time.UTC)
	for file, expected := range map[string]string{"": "", "a-%p-%t.svg": "a-42-20260304-150607.svg", "%%p%é%": "%pé"} {
		if got := (Options{File: file}).ExpandPath(42, now); got != expected {
			t.Errorf("%q gives %q, expected %q", file, got, expected)
		}
	}
}

func TestManualListsEveryOption(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/profile-outputs.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, opt := range listOptions() {
		for prefix, name := range map[string]string{"`": opt.key, "`--": opt.flag, "`-": opt.shorthand} {
			if name != "" && !strings.Contains(string(manual), prefix+name) {
				t.Errorf("the manual lacks %s%s`", prefix, name)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("start,event=alloc,interval=1.5k,file=%p%,traces=3,minwidth=1e3")
	f.Add("interval=0x1fms,duration=1m,width=300,,=")
	f.Fuzz(func(t *testing.T, s string) {
		o, err := parseOptionString(s)
		if err != nil {
			return
		}
		o.ExpandPath(1, time.Time{})
		if o.Format == 0 || o.Interval < 0 || o.Duration < 0 || min(o.Depth, o.FrameBuffer, o.Width, o.Height) < 1 || !(o.MinWidth >= 0) {
			t.Errorf("%q is accepted as %+v", s, o)
		}
	})
}
