package tui

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"
)

// shutdownTimeout limits the wait for goroutines that are blocked in a read.
const shutdownTimeout = 2 * time.Second

// A taskGroup manages the UI's background goroutines. A signal, or a panic in any
// goroutine, cancels ctx, so that the terminal is restored and the target is
// resumed as on a normal exit.
type taskGroup struct {
	ctx       context.Context
	cancel    context.CancelCauseFunc
	waitGroup sync.WaitGroup
}

// runWithTaskGroup calls run with a new task group, then cancels the group and
// waits up to shutdownTimeout for its goroutines.
func runWithTaskGroup(ctx context.Context, run func(*taskGroup) error) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	g := &taskGroup{}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	err := run(g)
	g.cancel(nil)

	done := make(chan struct{})
	go func() {
		g.waitGroup.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(shutdownTimeout):
	}
	if crash, ok := errors.AsType[panicError](context.Cause(g.ctx)); ok {
		fmt.Fprintf(os.Stderr, "%s\n", crash.stack)
		return crash
	}
	return err
}

func (g *taskGroup) startTask(work func()) {
	g.waitGroup.Go(func() {
		defer g.recoverPanic()
		work()
	})
}

// recoverPanic, when deferred, recovers a panic and cancels the group with a
// panicError.
func (g *taskGroup) recoverPanic() {
	if value := recover(); value != nil {
		g.cancel(panicError{value, debug.Stack()})
	}
}

type panicError struct {
	value any
	stack []byte
}

func (e panicError) Error() string { return fmt.Sprint("panic: ", e.value) }
