// Package monitor follows a group of Ruby processes without a terminal. It exports
// their metrics to Prometheus, and keeps their recent traces, stacks and heap dumps in
// a directory.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"gcview/engine/group"
)

// Options configures a monitor.
type Options struct {
	// Address is the result of [ParseAddress]. If it is "", no port is opened.
	Address string
	// Directory is the directory of the flight recorder, or "". MaxSize limits the bytes
	// of its files.
	Directory string
	MaxSize   int64
	// DumpThreshold, unless zero, requires Directory. DumpCooldown is the minimum
	// interval between two dumps of one process, and MaxPause limits each one's pause.
	DumpThreshold          Threshold
	DumpCooldown, MaxPause time.Duration
	// Log receives one line for each event, from any goroutine. A line may contain
	// untrusted text.
	Log func(message string)
}

// A Monitor is an exporter, a flight recorder, or both.
type Monitor struct {
	options  Options
	registry *prometheus.Registry
	events   *eventMetrics
	// Each of these is nil unless its option is set.
	listener net.Listener
	store    *store
	dumper   *dumper
}

// Open opens the port and the directory, so that their errors precede the start of a
// command. The caller must close the result.
func Open(options Options) (_ *Monitor, err error) {
	m := &Monitor{options: options, registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.events = newEventMetrics(m.registry)
	if options.Address != "" {
		if m.listener, err = net.Listen("tcp", options.Address); err != nil {
			return nil, fmt.Errorf("cannot serve metrics: %w", err)
		}
	}
	if options.Directory != "" {
		if m.store, err = openStore(options.Directory, options.MaxSize, options.Log); err != nil {
			return nil, errors.Join(err, m.Close())
		}
		registerStoreMetrics(m.registry, m.store)
	}
	if options.DumpThreshold != (Threshold{}) {
		m.dumper = newDumper(&m.options, m.registry)
	}
	return m, nil
}

// Run follows processes until they have all exited or ctx is canceled. It sets the
// fields of processes that select data.
func (m *Monitor) Run(ctx context.Context, processes group.Options) error {
	processes.MeasuresRSSBreakdown, processes.ReadsStacks = true, m.store != nil
	processes.NewObserver = func(member *group.Member) group.Observer { return m.newObserver(ctx, member) }
	g, err := group.Start(ctx, processes)
	if err != nil {
		return err
	}
	if m.dumper != nil {
		defer m.dumper.wait() // The copy of a process that has exited is still analysed.
	}
	defer g.Close()
	serveErrors := make(chan error, 1)
	if m.listener != nil {
		m.registry.MustRegister(memberCollector{g.Members})
		server := newServer(m.registry)
		defer server.Close() //nolint:errcheck // The listener's error is irrelevant at exit.
		go func() { serveErrors <- server.Serve(m.listener) }()
		m.options.Log(fmt.Sprintf("serving metrics at http://%s%s", m.listener.Addr(), metricsPath))
	}
	if g.WaitUntilSampled(ctx) != nil {
		return nil
	}
	if m.dumper != nil {
		m.dumper.cgroupTrigger.isEnabled.Store(true)
	}
	if count := len(g.Members()); count > 0 {
		m.options.Log(fmt.Sprintf("Ruby processes found: %d", count))
	} else if processes.WaitForStatus == nil {
		m.options.Log("no Ruby has been found yet; waiting for one")
	}
	select {
	case err := <-serveErrors:
		return fmt.Errorf("serving metrics: %w", err)
	case <-g.Done():
	case <-ctx.Done():
	}
	return nil
}

// Close releases the port and the directory.
func (m *Monitor) Close() error {
	if m.listener != nil {
		_ = m.listener.Close() // The server has usually closed it.
	}
	if m.store != nil {
		return m.store.close()
	}
	return nil
}
