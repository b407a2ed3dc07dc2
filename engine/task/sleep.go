package task

import (
	"context"
	"time"
)

// Sleep blocks for d or until ctx is canceled, in which case it returns ctx.Err().
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
