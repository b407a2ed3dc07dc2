// Package trace records and replays the snapshots of any source.
//
// A trace is a sequence of frames, each the delta between a snapshot and its
// predecessor. A key frame is the delta from an empty snapshot, so decoding can
// start there. Frames are packed into small zstd blocks, each with its own frame
// number and checksums. There is no trailing index, so a truncated, corrupt or
// growing trace is read by the same code as a complete one. docs/trace-format.md
// specifies the format.
//
// [Writer] writes a trace and [Replay] is the Source that reads one. [WithHistory]
// combines them in memory to make any source seekable.
package trace
