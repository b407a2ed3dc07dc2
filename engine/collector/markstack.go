package collector

import (
	"slices"

	"gcview/engine/snapshot"
)

const (
	chunkSize = 500
	// initialCachedChunks is the initial length of the chunk cache.
	initialCachedChunks = 4
)

type stackChunk [chunkSize]Ref

// A markStack contains the grey objects [mark_stack_t]. It retains one chunk when
// empty.
type markStack struct {
	top               *stackChunk
	index             int
	fullChunks, cache []*stackChunk
	// minCacheLength is the minimum length of cache since the last shrinkCache call.
	minCacheLength int

	// depths contains the maximum depth in each interval of stride pops. When it is
	// full, adjacent samples are merged and stride doubles.
	depths                             []uint32
	stride, popCount, intervalMaxDepth int
	peakDepth                          int
}

func newMarkStack() markStack {
	s := markStack{top: new(stackChunk), stride: 1, minCacheLength: initialCachedChunks}
	for range initialCachedChunks {
		s.cache = append(s.cache, new(stackChunk))
	}
	return s
}

func (s *markStack) depth() int { return len(s.fullChunks)*chunkSize + s.index }

func (s *markStack) push(r Ref) {
	if s.index == chunkSize {
		s.pushChunk()
	}
	s.top[s.index] = r
	s.index++
}

func (s *markStack) pushChunk() {
	s.fullChunks, s.index = append(s.fullChunks, s.top), 0
	if n := len(s.cache) - 1; n >= 0 {
		s.top, s.cache, s.minCacheLength = s.cache[n], s.cache[:n], min(s.minCacheLength, n)
	} else {
		s.top = new(stackChunk)
	}
}

// pop removes and returns the top entry, or nil if the stack is empty.
func (s *markStack) pop() Ref {
	depth := s.depth()
	if depth == 0 {
		return 0
	}
	s.intervalMaxDepth = max(s.intervalMaxDepth, depth)
	if s.popCount++; s.popCount == s.stride {
		s.recordDepthSample()
	}
	s.index--
	r := s.top[s.index]
	if n := len(s.fullChunks) - 1; s.index == 0 && n >= 0 {
		s.cache = append(s.cache, s.top)
		s.top, s.fullChunks, s.index = s.fullChunks[n], s.fullChunks[:n], chunkSize
	}
	return r
}

func (s *markStack) recordDepthSample() {
	s.depths = append(s.depths, uint32(s.intervalMaxDepth))
	s.peakDepth, s.popCount, s.intervalMaxDepth = max(s.peakDepth, s.intervalMaxDepth), 0, 0
	if len(s.depths) == snapshot.DepthSamples {
		for i := range len(s.depths) / 2 {
			s.depths[i] = max(s.depths[2*i], s.depths[2*i+1])
		}
		s.depths, s.stride = s.depths[:len(s.depths)/2], s.stride*2
	}
}

// shrinkCache frees one cached chunk if more than half of the cache was unused.
func (s *markStack) shrinkCache() {
	if n := len(s.cache); s.minCacheLength > n/2 {
		s.cache = slices.Delete(s.cache, n-1, n)
	}
	s.minCacheLength = len(s.cache)
}

func (s *markStack) resetDepthSamples() {
	s.depths, s.stride, s.popCount, s.intervalMaxDepth, s.peakDepth = s.depths[:0], 1, 0, 0, 0
}

func (s *markStack) buildSnapshot() snapshot.MarkStack {
	return snapshot.MarkStack{
		Depth:        newKnownCount(s.depth()),
		Peak:         newKnownCount(max(s.peakDepth, s.intervalMaxDepth, s.depth())),
		Chunks:       newKnownCount(len(s.fullChunks) + 1),
		CachedChunks: newKnownCount(len(s.cache)),
		Depths:       append([]uint32(nil), s.depths...),
	}
}
