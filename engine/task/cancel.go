package task

import "context"

// RunCancellable runs work, and returns early if ctx is done first; work then
// continues in the background.
func RunCancellable(ctx context.Context, work func()) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// IsClosed reports whether done, on which nothing is ever sent, is closed.
func IsClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
