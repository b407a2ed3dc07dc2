package heapwalk_test

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"gcview/engine/cruby/heapwalk"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
)

// corruptWords returns a copy of memory in which count words, selected by seed,
// have one bit flipped or are replaced by another word of memory or by a random
// value.
func corruptWords(memory *proc.Copy, seed uint64, count int) *proc.Copy {
	result := &proc.Copy{Mappings: memory.Mappings, Files: memory.Files, Threads: memory.Threads}
	var pages []proc.Struct
	for _, segment := range memory.Segments {
		segment.Data = slices.Clone(segment.Data)
		result.Segments = append(result.Segments, segment)
		for page := range slices.Chunk(segment.Data, proc.MinPageSize) {
			pages = append(pages, page)
		}
	}
	random := rand.New(rand.NewPCG(seed, 0))
	pickWord := func() proc.Struct { return pages[random.IntN(len(pages))][8*random.IntN(proc.MinPageSize/8):] }
	for range count {
		word := pickWord()
		values := [...]uint64{word.Uint64(0) ^ 1<<random.IntN(64), pickWord().Uint64(0), random.Uint64() >> random.IntN(64)}
		binary.LittleEndian.PutUint64(word, values[random.IntN(len(values))])
	}
	return result
}

// FuzzWalk checks that a walk of corrupt memory returns an error or a graph, and
// never panics or fails to terminate.
func FuzzWalk(f *testing.F) {
	var copies []*proc.Copy
	for _, ruby := range rubytest.RequireAll(f) {
		cmd := ruby.Command(f.Context())
		startBlockedProcess(f, cmd, "/dev/null")
		copies = append(copies, captureProcess(f, cmd.Process.Pid))
	}
	for i := range copies {
		f.Add(uint8(i), uint64(i), uint16(100))
		f.Add(uint8(i), uint64(i), uint16(1000))
	}
	f.Fuzz(func(t *testing.T, rubyIndex uint8, seed uint64, wordCount uint16) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		heap, err := heapwalk.Open(ctx, corruptWords(copies[int(rubyIndex)%len(copies)], seed, int(wordCount%4096)))
		builder := graph.NewBuilder(graph.BuilderOptions{})
		if err == nil {
			_, err = heap.Walk(ctx, builder, heapwalk.Options{})
		}
		if err == nil {
			if g, err := builder.Finish(graph.Origin{PageSize: heap.PageSize()}); err == nil {
				g.Summarize(graph.SummaryTasks{})
			}
		}
		if ctx.Err() != nil {
			t.Errorf("the walk did not finish: %v", err)
		}
	})
}
