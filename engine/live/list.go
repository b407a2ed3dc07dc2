package live

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"gcview/engine/cruby"
	"gcview/engine/proc"
)

// A ProcessInfo describes a running Ruby process.
type ProcessInfo struct {
	PID int
	// Release is "" if it is unknown.
	Release string
	// RSS is in bytes.
	RSS int64
	// Command is untrusted text.
	User, Command string
	// Depth is the nesting level: the Depth of a worker is the Depth of its master plus
	// 1.
	Depth int
	// Err is the reason that the process cannot be monitored, or nil.
	Err error
}

// DescribeProcesses returns the Ruby processes among pids, each followed by its workers.
// A process without read permission is identified by its name only.
func DescribeProcesses(pids []int) []ProcessInfo {
	rubies, parents := map[int]ProcessInfo{}, map[int]int{}
	for _, pid := range pids {
		release, err := readRelease(pid)
		_, denied := errors.AsType[*proc.PermissionError](err)
		if err != nil && !errors.Is(err, cruby.ErrUnsupported) && (!denied || !HasRubyProcessName(pid)) {
			continue
		}
		status, _ := proc.ReadStatus(pid) // A process that has just exited is listed with empty fields.
		parents[pid] = status.Int("PPid")
		rubies[pid] = ProcessInfo{
			PID: pid, Release: release, RSS: status.Bytes("VmRSS"), User: proc.LookupUserName(status.Int("Uid")),
			Command: proc.ReadCommandLine(pid), Err: err,
		}
	}
	return SortByParent(rubies, parents)
}

// SortByParent orders rubies by pid, with each process immediately followed by its
// children.
func SortByParent(rubies map[int]ProcessInfo, parents map[int]int) (list []ProcessInfo) {
	workers := map[int][]int{} // keyed by the master's pid, or 0 for none
	for _, pid := range slices.Sorted(maps.Keys(rubies)) {
		master := rubies[parents[pid]].PID
		workers[master] = append(workers[master], pid)
	}
	var appendWorkers func(master, depth int)
	appendWorkers = func(master, depth int) {
		for _, pid := range workers[master] {
			ruby := rubies[pid]
			ruby.Depth = depth
			list = append(list, ruby)
			appendWorkers(pid, depth+1)
		}
	}
	appendWorkers(0, 0)
	return list
}

// readRelease returns the Ruby release of process pid, even if it is unsupported.
func readRelease(pid int) (string, error) {
	process, err := proc.Open(pid)
	if err != nil {
		return "", err
	}
	ruby, err := cruby.Identify(process)
	if err != nil {
		return "", errors.Join(annotateLoadError(pid, err), process.Close())
	}
	return ruby.Release, errors.Join(ruby.LocateObjspace(), process.Close())
}

// rubyNamePrefixes lists the name prefixes of processes that probably run Ruby.
var rubyNamePrefixes = []string{"ruby", "bundle", "rails", "rake", "irb", "puma", "unicorn", "pitchfork", "sidekiq", "falcon"}

// HasRubyProcessName reports whether the name of process pid suggests Ruby. It is a
// heuristic for unreadable processes.
func HasRubyProcessName(pid int) bool {
	status, _ := proc.ReadStatus(pid) // The name is empty if the process has exited.
	title, _, _ := strings.Cut(proc.ReadCommandLine(pid), " ")
	return slices.ContainsFunc(rubyNamePrefixes, func(name string) bool {
		return strings.HasPrefix(status["Name"], name) || strings.HasPrefix(path.Base(title), name)
	})
}
