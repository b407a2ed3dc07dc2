package tune

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"time"

	"gcview/engine/proc"
	"gcview/engine/subprocess"
	"gcview/engine/task"
)

const (
	// readyRequestTimeout limits one request for the ready URL.
	readyRequestTimeout = 10 * time.Second
	// Without a ready URL, a server is ready when it has been idle for idleWindow.
	idleWindow = time.Second
	// The first worker may answer while others are still booting. After the answer, the
	// server must therefore be idle for workerIdleWindow, or workerBootTimeout must expire.
	workerIdleWindow  = proc.MinWorkerAge + scanInterval
	workerBootTimeout = 10 * time.Second
	// maxIdleCPUFraction is the fraction of one core that an idle server may use.
	maxIdleCPUFraction = 0.1
)

// ValidateReadyURL returns an error unless text is an absolute HTTP or HTTPS URL.
func ValidateReadyURL(text string) error {
	if parsed, err := url.Parse(text); err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" {
		return fmt.Errorf("%q is not an HTTP URL, such as http://127.0.0.1:3000/up", text)
	}
	return nil
}

// redactURL returns text, a valid URL, without its password.
func redactURL(text string) string {
	parsed, _ := url.Parse(text) // ValidateReadyURL has accepted it.
	return parsed.Redacted()
}

// readyClient sends a request only to the given URL: it uses no proxy and follows no redirect.
var readyClient = &http.Client{
	Transport: &http.Transport{DisableKeepAlives: true}, Timeout: readyRequestTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// requestReadyURL returns nil if a GET request has a status below 500. A reverse proxy or a
// health check answers with 502 or 503 while the server is not ready.
func requestReadyURL(ctx context.Context, readyURL string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, readyURL, http.NoBody)
	if err != nil {
		return err
	}
	response, err := readyClient.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close() // Only the status is used.
	if response.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%s answered with status %d", redactURL(readyURL), response.StatusCode)
	}
	return nil
}

// waitUntilReady waits for at most r.Timeout until server can handle the load.
func (r *runner) waitUntilReady(ctx context.Context, server *subprocess.Session) error {
	timeoutCtx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	notReadyErr := errors.New("it never became idle; pass --ready URL")
	if r.ReadyURL != "" {
		notReadyErr = fmt.Errorf("%s did not answer", redactURL(r.ReadyURL))
	}
	var idle idleDetector
	var answerTime time.Time
	err := task.Retry(timeoutCtx, task.Backoff{Delay: scanInterval}, func() (bool, error) {
		if !server.IsRunning() {
			return false, fmt.Errorf("%s exited before it was ready (%v); a server must stay in the foreground", r.Command[0], server.WaitForState())
		}
		idleDuration := idle.measureIdleDuration(server.ListMembers())
		switch {
		case r.ReadyURL == "":
			return idleDuration < idleWindow, nil
		case !answerTime.IsZero():
			return idleDuration < workerIdleWindow && time.Since(answerTime) < workerBootTimeout, nil
		}
		if err := requestReadyURL(timeoutCtx, r.ReadyURL); err == nil {
			answerTime = time.Now()
		} else if timeoutCtx.Err() == nil {
			notReadyErr = err
		}
		return true, nil
	})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !errors.Is(err, context.DeadlineExceeded):
		return err
	case answerTime.IsZero():
		return fmt.Errorf("%s was not ready within the timeout of %v: %w", r.Command[0], r.Timeout, notReadyErr)
	default:
		return nil
	}
}

// An idleDetector measures for how long a set of processes has been unchanged and idle.
type idleDetector struct {
	processes    []proc.Identity
	startTime    time.Time
	startCPUTime time.Duration
}

func (d *idleDetector) measureIdleDuration(processes []proc.Identity) time.Duration {
	var cpuTime time.Duration
	isRunnable := false
	for _, process := range processes {
		clock, _ := proc.ReadCPUClock(process.PID)             // An exit changes the next list of processes.
		stat, _ := os.ReadFile(proc.Path(process.PID, "stat")) // Likewise.
		// On a busy machine, a booting process may wait for the CPU or the disk for long.
		state := proc.StatState.Extract(stat)
		cpuTime, isRunnable = cpuTime+clock, isRunnable || state == "R" || state == "D"
	}
	allowedCPUTime := maxIdleCPUFraction * max(time.Since(d.startTime), workerIdleWindow).Seconds()
	if d.startTime.IsZero() || isRunnable || !slices.Equal(processes, d.processes) || (cpuTime-d.startCPUTime).Seconds() > allowedCPUTime {
		d.processes, d.startTime, d.startCPUTime = processes, time.Now(), cpuTime
	}
	return time.Since(d.startTime)
}
