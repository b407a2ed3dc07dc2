package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// cancelOnInterrupt returns a context that SIGINT or SIGTERM cancels. A second signal has
// its default action.
func cancelOnInterrupt(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// handleBrokenPipe makes a write to a closed standard stream return EPIPE instead of
// terminating gcview. An ignored SIGPIPE would be inherited by a command.
func handleBrokenPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
