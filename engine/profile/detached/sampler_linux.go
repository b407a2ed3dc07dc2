package detached

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc/reexec"
	"gcview/engine/profile"
)

// samplerName is the value of argv[0] that selects sampler mode.
const samplerName = "gcview-sampler"

// EntryPoint is the sampler subprocess. It reads its [State] from standard input.
var EntryPoint = reexec.EntryPoint{Name: samplerName, Main: func([]string) {
	if err := runSampler(); err != nil {
		_ = gob.NewEncoder(os.Stdout).Encode(State{Failure: err.Error()}) // The parent may have closed the pipe.
		os.Exit(1)
	}
}}

func isOwnedByCurrentUser(info fs.FileInfo) bool {
	return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// spawnSampler starts a sampler process with state and returns its first reply.
func spawnSampler(state *State) (*State, error) {
	var request bytes.Buffer
	if err := gob.NewEncoder(&request).Encode(state); err != nil {
		return nil, err
	}
	cmd := reexec.NewCommand(samplerName, strconv.Itoa(state.PID))
	cmd.Stdin, cmd.SysProcAttr = &request, &syscall.SysProcAttr{Setsid: true}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the sampler: %w", err)
	}
	state, err = decodeState(stdout)
	go cmd.Wait() //nolint:errcheck // Wait only reaps the sampler if it exits first.
	if err != nil {
		return nil, fmt.Errorf("the sampler exited without a reply: %w", err)
	} else if state.Profile == nil {
		return nil, errors.New(state.Failure)
	}
	return state, nil
}

// A sampler is the background process.
type sampler struct {
	state   State
	session *profile.Session
	// saved is closed once state is final, and another sampler may start.
	saved chan struct{}
}

func runSampler() error {
	state, err := decodeState(os.Stdin)
	if err != nil {
		return err
	}
	store, err := openStore(state.PID)
	if err != nil {
		return err
	}
	defer store.close()
	lock, err := os.Create(store.filePath(".lock"))
	if err != nil {
		return err
	}
	if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return fmt.Errorf("pid %d is being profiled already; `gcview profile stop %[1]d` ends that", state.PID)
	}
	_ = os.Remove(store.socketPath()) // A killed sampler leaves a stale socket file.
	listener, err := net.Listen("unix", store.socketPath())
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	s := &sampler{state: *state, saved: make(chan struct{})}
	if err := s.startSession(ctx, store); err != nil {
		return errors.Join(err, listener.Close())
	}
	if limit := state.Options.Duration; limit > 0 {
		time.AfterFunc(limit, stop)
	}

	var handlers sync.WaitGroup
	defer handlers.Wait()
	handlers.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			handlers.Go(func() { s.handleConnection(conn, stop) })
		}
	})
	<-s.session.Done()
	s.state.Profile = s.session.Profile()
	if err := s.session.Close(); err != nil {
		s.state.Failure = err.Error()
	}
	if err := errors.Join(store.saveState(&s.state), listener.Close(), lock.Close()); err != nil {
		s.state.Failure = err.Error()
	}
	close(s.saved)
	return nil
}

// startSession starts sampling and writes the initial State to the waiting parent.
func (s *sampler) startSession(ctx context.Context, store *store) (err error) {
	find, sampling := live.NewPIDFinder(s.state.PID), s.state.Options.Sampling
	if previous := s.state.Profile; previous != nil {
		s.session, err = profile.Resume(ctx, find, sampling, previous)
	} else if s.session, err = profile.Start(ctx, find, sampling); err == nil {
		_ = os.Remove(store.filePath(".profile")) // The file may not exist.
	}
	if err != nil {
		return err
	}
	store.removeExpiredFiles()
	return gob.NewEncoder(os.Stdout).Encode(s.currentState())
}

func (s *sampler) currentState() *State {
	return &State{PID: s.state.PID, ProcessStartTime: s.state.ProcessStartTime, Options: s.state.Options, Profile: s.session.Profile(), Running: true}
}

// handleConnection processes one request from conn. Errors are ignored, because the
// client detects them.
func (s *sampler) handleConnection(conn net.Conn, stop func()) {
	defer conn.Close() //nolint:errcheck // A close error does not affect the reply.
	_ = conn.SetDeadline(time.Now().Add(requestTimeout))
	var request [1]byte
	if _, err := conn.Read(request[:]); err != nil {
		return
	}
	state := &s.state
	if request[0] == requestStop {
		stop()
		<-s.saved
	} else {
		state = s.currentState()
	}
	_ = gob.NewEncoder(conn).Encode(state)
}
