package engine

// A SharingSampler reads which memory a process shares with its forks, into
// Snapshot.Sharing.
type SharingSampler interface {
	// SetSharingSampling enables or disables updates of the sharing of each Ruby page.
	SetSharingSampling(enabled bool)
	// CompareWithForks reads that once, lists the workers of a master, and compares a
	// worker with its master. It blocks for up to a few seconds.
	CompareWithForks()
}
