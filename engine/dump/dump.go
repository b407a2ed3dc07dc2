// Package dump reads and writes the format of ObjectSpace.dump_all. [Writer]
// describes the keys that gcview adds.
//
// A dump is almost JSON, with one record per line, but CRuby writes file names and
// some other names unescaped, so no JSON library parses every dump. Reading has
// three stages:
//
//  1. The input is split into chunks of complete records (chunk.go).
//  2. Each core parses a chunk into a batch of records (parser.go, record.go).
//  3. Batches are merged into a [graph.Builder] in order (merge.go).
//
// An unparsable record produces a warning with its line number, and parsing
// continues.
package dump

import (
	"context"
	"errors"
	"io"
	"sync"

	"gcview/engine/heap"
	"gcview/engine/task"
)

// Options configure [Read]. The zero value is valid.
type Options struct {
	// Size is the stored length of the input in bytes, or 0 if it is unknown.
	Size int64
	// KeepValues stores a prefix of each string. Otherwise no string value is kept in
	// memory.
	KeepValues bool
	// PrintsAllKeys keeps the labels of hash keys that may be secrets.
	PrintsAllKeys bool
}

// Errors for input that contains no heap.
var (
	ErrEmpty     = errors.New("the file is empty")
	ErrNotDump   = errors.New("not a heap dump: ObjectSpace.dump_all writes one JSON object a line")
	ErrNoObjects = errors.New("the dump contains no objects")
)

// maxParsers is the parser count at which reading the input, which is serial,
// becomes the bottleneck.
const maxParsers = 8

// Read parses a dump. It returns as soon as ctx is done, even if r blocks.
func Read(ctx context.Context, r io.Reader, options Options) (*heap.Heap, error) {
	var (
		dump *heap.Heap
		err  error
	)
	if err := task.RunCancellable(ctx, func() { dump, err = readChunks(ctx, r, options, chunkSize) }); err != nil {
		return nil, err
	}
	return dump, err
}

func readChunks(ctx context.Context, r io.Reader, options Options, chunkSize int) (*heap.Heap, error) {
	chunks, err := newChunker(r, chunkSize)
	if err != nil {
		return nil, err
	}
	m := newMerger(options)

	// One more parser than cores keeps all cores busy while one parser waits to merge
	// its batch.
	var parsers sync.WaitGroup
	for range min(task.Parallelism+1, maxParsers) {
		parsers.Go(func() {
			p := newParser(m.builder, options.PrintsAllKeys)
			var c chunk
			for ctx.Err() == nil && !m.stopped.Load() && chunks.readChunk(&c) {
				p.parseChunk(c.data)
				<-c.previousMerged
				m.add(&p.batch)
				close(c.merged)
			}
		})
	}
	parsers.Wait()

	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return m.finish(chunks.err)
}
