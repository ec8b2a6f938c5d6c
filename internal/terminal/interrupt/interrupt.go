// Package interrupt lets a job save its work when it is asked to stop.
package interrupt

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// Context returns a context that Ctrl-C or SIGTERM cancels. From then on, or once stop is called,
// those signals kill the program again, so a save that hangs can still be ended.
func Context(parent context.Context) (_ context.Context, stop context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
