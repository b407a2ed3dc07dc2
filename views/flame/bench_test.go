package flame

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"gcview/engine/profile/stacks"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// benchmarkEachSize runs bench on a profile of a million frames, and on two
// profiles of ten million frames, which fill the default frame buffer. As in a web
// application, the outer 60% of each stack is common to all stacks.
func benchmarkEachSize(b *testing.B, bench func(*testing.B, *stacks.Profile)) {
	for _, size := range []struct {
		name                   string
		stacks, depth, methods int
	}{
		{"usual", 10_000, 100, 3000},
		{"wide", 100_000, 100, 30_000},
		{"deep", 5000, 2000, 30_000},
	} {
		b.Run(size.name, func(b *testing.B) {
			random := rand.New(rand.NewPCG(1, 2))
			builder := stacks.NewBuilder(stacks.Info{Event: stacks.CPU}, size.stacks*size.depth)
			methods := make([]stacks.FrameID, size.methods)
			for i := range methods {
				methods[i] = builder.InternFrame(stacks.Frame{Owner: "Some::Long::Namespace", Name: fmt.Sprint("method_", i), Path: "/app/lib/file.rb", Line: i})
			}
			stack, distinctDepth := make([]stacks.FrameID, size.depth), size.depth*2/5
			for n := range size.stacks {
				for i := range stack {
					choices := 1 + max(0, distinctDepth-i)*5/distinctDepth
					if i == 0 {
						choices = size.methods
					}
					stack[i] = methods[(i+size.depth*random.IntN(choices)+random.IntN(choices))%size.methods]
				}
				for range 10 {
					builder.Add(time.Time{}, stacks.Thread{ID: 1 + n%16}, stack, 1e7)
				}
			}
			bench(b, builder.Profile())
		})
	}
}

func BenchmarkWriteProfile(b *testing.B) {
	benchmarkEachSize(b, func(b *testing.B, p *stacks.Profile) {
		for _, s := range []string{"flat", "collapsed", "svg", "tree", "jfr", "pprof"} {
			b.Run(s, func(b *testing.B) {
				o := parseOutputOptions(b, s)
				for b.Loop() {
					if err := Write(io.Discard, p, o); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	})
}

// BenchmarkExploreProfile measures each key action together with the following
// redraw. The UI merges stacks in the background and runs the other actions
// synchronously.
func BenchmarkExploreProfile(b *testing.B) {
	c := canvas.New(200, 50, palette.New(palette.TrueColor, false))
	benchmarkEachSize(b, func(b *testing.B, p *stacks.Profile) {
		e := new(Explorer)
		for _, key := range []struct {
			name   string
			action func()
		}{
			{"merge", func() { e.SetGraph(NewGraph(p, parseOutputOptions(b, ""))) }},
			{"move", func() { e.MoveVertical(1); e.MoveHorizontal(1) }},
			{"reverse", func() { e.SetGraph(NewGraph(p, parseOutputOptions(b, "reverse"))) }},
			{"search", func() { e.Search("method_10"); e.SelectNextMatch() }},
			{"regexp", func() { e.Search(`/long.*_\d+77$/`); e.SelectNextMatch() }},
		} {
			b.Run(key.name, func(b *testing.B) {
				for b.Loop() {
					key.action()
					e.Draw(c, "")
				}
			})
		}
	})
}
