package group

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
)

const waitTimeout = 30 * time.Second

// A server is a Ruby that evaluates each line of its input, and prints the result.
type server struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.Writer
	output *bufio.Reader
}

const serverScript = `$stdout.sync = true
def start_worker; fork { $stdin.close; yield if block_given?; sleep }; end
puts "ready"
while line = $stdin.gets; puts eval(line); end`

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t *testing.T, ruby rubytest.Ruby) *server {
	t.Helper()
	cmd := ruby.Command(t.Context(), "-e", serverScript)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	input, err := cmd.StdinPipe()
	requireNoError(t, err)
	output, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	s := &server{t, cmd, input, bufio.NewReader(output)}
	s.readLine()
	return s
}

func (s *server) getPID() int { return s.cmd.Process.Pid }

func (s *server) readLine() string {
	s.t.Helper()
	line, err := s.output.ReadString('\n')
	requireNoError(s.t, err)
	return strings.TrimSpace(line)
}

func (s *server) evaluateInt(code string) int {
	s.t.Helper()
	_, err := fmt.Fprintln(s.input, code)
	requireNoError(s.t, err)
	n, _ := strconv.Atoi(s.readLine())
	return n
}

func startGroup(t *testing.T, options Options) *Group {
	t.Helper()
	g, err := Start(t.Context(), options)
	requireNoError(t, err)
	t.Cleanup(g.Close)
	return g
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timeout while waiting for %s", description)
		}
	}
}

func waitForMembers(t *testing.T, g *Group, expectedPIDs ...int) (members []*Member) {
	t.Helper()
	slices.Sort(expectedPIDs)
	waitUntil(t, fmt.Sprint("members ", expectedPIDs), func() bool {
		var pids []int
		members = g.Members()
		for _, m := range members {
			pids = append(pids, m.PID)
		}
		slices.Sort(pids)
		return slices.Equal(pids, expectedPIDs)
	})
	return members
}

func findMember(g *Group, pid int) *Member {
	for _, m := range g.Members() {
		if m.PID == pid {
			return m
		}
	}
	return &Member{}
}

// An eventLog records the observer calls of all members.
type eventLog struct {
	mu         sync.Mutex
	cycleCount int64
	lastGC     int64
	closed     []*Member
}

func (l *eventLog) Observe(m *Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range m.Frame.RecordsAfter(l.lastGC) {
		l.cycleCount, l.lastGC = l.cycleCount+r.CycleCount, r.GC
	}
}

func (l *eventLog) Close(m *Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = append(l.closed, m)
}

func TestMemberMatchesGCStat(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		s, log := startServer(t, ruby), &eventLog{}
		firstGC := s.evaluateInt("GC.start; GC.count")
		g := startGroup(t, Options{PIDs: []int{s.getPID()}, MeasuresRSSBreakdown: true, ReadsStacks: true, NewObserver: func(*Member) Observer { return log }})
		requireNoError(t, g.WaitUntilSampled(t.Context()))
		if m := waitForMembers(t, g, s.getPID())[0]; m.Err != nil || m.RSS == 0 || !m.PSS.Known || m.Private.Value > m.PSS.Value || m.Frame.PageCount() != 0 {
			t.Fatalf("first state: %+v", m)
		}
		lastGC := s.evaluateInt("$data = 'x' * 30_000_000; 5.times { GC.start }; GC.count")
		var m *Member
		waitUntil(t, "the counters, breakdown and stacks", func() bool {
			m = findMember(g, s.getPID())
			return m.Frame.CompletedGCCount() == int64(lastGC) && m.Frame.Memory.Get("ruby_live").Known && m.Stacks != nil
		})
		if rates := m.ComputeRecentRates(time.Hour); rates.RSSGrowth.Value*rates.Duration < 25e6 || rates.MajorRate.Value*rates.Duration < 4.99 {
			t.Errorf("rates: %+v", rates)
		}
		if frames := m.Stacks.Threads[0].Frames; frames[len(frames)-1].Name != "<main>" || m.Frame.PageCount() != 0 {
			t.Errorf("frames %+v, page count %d", frames, m.Frame.PageCount())
		}
		source, err := m.Attach(t.Context())
		requireNoError(t, err)
		if source.Snapshot().PageCount() == 0 {
			t.Error("the attached source has no pages")
		}
		requireNoError(t, source.Close())

		requireNoError(t, s.cmd.Process.Kill())
		<-g.Done()
		if len(log.closed) != 1 || !log.closed[0].HasEnded || log.cycleCount != int64(lastGC-firstGC) {
			t.Errorf("%d closed members, %d recorded cycles; expected 1 and %d", len(log.closed), log.cycleCount, lastGC-firstGC)
		}
		if _, err := m.Attach(t.Context()); err == nil {
			t.Error("attached to an exited member")
		}
	})
}

func TestGroupFollowsReplacedWorkersExecAndOrphans(t *testing.T) {
	t.Parallel()
	ruby := rubytest.RequireNewest(t)
	s := startServer(t, ruby)
	master, first, second := s.getPID(), s.evaluateInt("start_worker"), s.evaluateInt("start_worker")
	sleepPID := s.evaluateInt("spawn('/bin/sleep', '1000')")
	t.Cleanup(func() { _ = syscall.Kill(sleepPID, syscall.SIGKILL) })
	g := startGroup(t, Options{PIDs: []int{master}})
	members := waitForMembers(t, g, master, first, second)
	if members[0].PID != master || members[0].Depth != 0 || members[1].Depth != 1 || members[2].ParentPID != master {
		t.Errorf("the workers do not follow their master: %+v", members)
	}

	third := s.evaluateInt(fmt.Sprintf("Process.kill(:KILL, %d); start_worker { $0 = 'worker 3' }", first))
	waitForMembers(t, g, master, second, third)
	waitUntil(t, "the title", func() bool { return findMember(g, third).Command == "worker 3" })

	s.evaluateInt(fmt.Sprintf("exec(%q, '--disable-gems', '-e', 'puts 0; $stdout.flush; sleep')", ruby.Path))
	waitUntil(t, "a new member after exec", func() bool { return findMember(g, master).ID > members[0].ID })

	requireNoError(t, s.cmd.Process.Kill())
	waitForMembers(t, g, second, third)

	// The orphaned sleep does not keep the group alive.
	requireNoError(t, errors.Join(syscall.Kill(second, syscall.SIGKILL), syscall.Kill(third, syscall.SIGKILL)))
	<-g.Done()
}

func TestListPIDsSelectsOnlyRubies(t *testing.T) {
	t.Parallel()
	ruby := rubytest.RequireNewest(t)
	s, unlisted := startServer(t, ruby), startServer(t, ruby)
	// The shell becomes a Ruby when its input ends.
	shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", `read line; exec "$0" --disable-gems -e sleep`, ruby.Path)
	input, err := shell.StdinPipe()
	requireNoError(t, err)
	requireNoError(t, shell.Start())
	t.Cleanup(func() { _ = shell.Wait() })
	g := startGroup(t, Options{ListPIDs: func() ([]int, error) { return []int{s.getPID(), shell.Process.Pid}, nil }})
	waitForMembers(t, g, s.getPID())
	requireNoError(t, input.Close())
	waitForMembers(t, g, s.getPID(), shell.Process.Pid)
	if findMember(g, unlisted.getPID()).ID != 0 {
		t.Error("an unlisted Ruby is a member")
	}
}

// A blockingObserver blocks its member's goroutine, as a read of a hung process does.
type blockingObserver struct{ unblocked chan struct{} }

func (o blockingObserver) Observe(*Member) { <-o.unblocked }
func (blockingObserver) Close(*Member)     {}

func TestBlockedMemberDoesNotDelayOthers(t *testing.T) {
	t.Parallel()
	s, observer := startServer(t, rubytest.RequireNewest(t)), blockingObserver{make(chan struct{})}
	worker := s.evaluateInt("start_worker")
	g := startGroup(t, Options{PIDs: []int{s.getPID()}, NewObserver: func(m *Member) Observer {
		if m.PID == worker {
			return observer
		}
		return nil
	}})
	waitUntil(t, "a stale worker", func() bool { return findMember(g, worker).IsStale })
	gcCount := s.evaluateInt("GC.start; GC.count")
	waitUntil(t, "the master's collection", func() bool {
		m := findMember(g, s.getPID())
		return m.Frame.Cycle == int64(gcCount) && !m.IsStale
	})
	close(observer.unblocked)
	waitUntil(t, "the worker's recovery", func() bool { return !findMember(g, worker).IsStale })
}

func TestReusedPIDIsNotFollowed(t *testing.T) {
	t.Parallel()
	s := startServer(t, rubytest.RequireNewest(t))
	s.evaluateInt("start_worker")
	g := newGroup(Options{PIDs: []int{s.getPID()}})
	d, err := newDiscovery(g)
	requireNoError(t, err)
	d.candidates[s.getPID()].StartTicks = "1" // The candidate is an earlier process with this pid.
	requireNoError(t, d.scan(t.Context()))
	if len(d.candidates) != 0 || len(g.listFollowers()) != 0 {
		t.Errorf("%d candidates and %d followers, expected none", len(d.candidates), len(g.listFollowers()))
	}
	if (proc.Identity{PID: s.getPID(), StartTicks: "1"}).IsRunning() {
		t.Error("an earlier process with the same pid is running")
	}
}

func TestStartRejectsMissingProcess(t *testing.T) {
	t.Parallel()
	const unusedPID = 1<<22 + 1 // above PID_MAX_LIMIT
	if _, err := Start(t.Context(), Options{PIDs: []int{unusedPID}}); err == nil || !strings.Contains(err.Error(), "no such process") {
		t.Errorf("got %v, expected no such process", err)
	}
}
