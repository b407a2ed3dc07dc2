package task

import "runtime"

// Parallelism is the number of goroutines that parallel work should use. The UI
// sets GOMAXPROCS higher, so that key handling does not wait for a worker to be
// preempted.
var Parallelism = runtime.GOMAXPROCS(0)
