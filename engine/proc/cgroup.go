package proc

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A memoryController lists the memory controller's file names for one cgroup
// version.
type memoryController struct {
	// name is the second field of the controller's line in /proc/PID/cgroup.
	name, mountPath, limitFile, usageFile string
	// cacheKey is the memory.stat key of the page cache that the kernel reclaims before
	// an OOM kill.
	cacheKey string
	// eventsFile contains the oom_kill counter.
	eventsFile string
}

var memoryControllers = []memoryController{
	{"", "sys/fs/cgroup", "memory.max", "memory.current", "inactive_file", "memory.events"},
	{"memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "memory.oom_control"},
}

// unlimitedBytes is a lower bound of the value with which version 1 represents no limit.
const unlimitedBytes = 1 << 62

// A Cgroup is the memory cgroup of a process with its ancestors. It remains readable
// after the process has exited, until the cgroup is removed.
type Cgroup struct {
	root fs.FS
	// Membership is the result of [ReadCgroupMembership] when the cgroup was found.
	Membership string
	// levels starts with the innermost cgroup.
	levels []cgroupLevel
	// mount is the open directory behind root, if that is the process's own mount.
	mount *os.Root
}

type cgroupLevel struct {
	memoryController
	directory string
}

// FindCgroup returns the memory cgroup of process pid. If none is visible, every
// value of the result is unknown. The caller must close the result.
func FindCgroup(pid int) *Cgroup { return openCgroup("/", pid) }

// ReadCgroupMembership returns the content of /proc/PID/cgroup, which changes when the
// process is moved. It is "" after an exit.
func ReadCgroupMembership(pid int) string { return readMembership(os.DirFS("/"), pid) }

func readMembership(root fs.FS, pid int) string {
	return readText(root, "proc", strconv.Itoa(pid), "cgroup")
}

// openCgroup is like FindCgroup, for the file system at rootDirectory.
func openCgroup(rootDirectory string, pid int) *Cgroup {
	cgroup := findCgroup(os.DirFS(rootDirectory), pid)
	if len(cgroup.levels) > 0 {
		return cgroup
	}
	// The cgroup of another container is outside our cgroup namespace, but it is the root of
	// that container's mount. The open directory outlives /proc/PID/root.
	pidText := strconv.Itoa(pid)
	for _, c := range memoryControllers {
		mount, err := os.OpenRoot(path.Join(rootDirectory, "proc", pidText, "root", c.mountPath))
		if err != nil {
			continue
		}
		// cgroup.procs lists pids in the reader's namespace.
		if root := mount.FS(); readText(root, c.limitFile) != "" && slices.Contains(strings.Fields(readText(root, "cgroup.procs")), pidText) {
			return &Cgroup{root, cgroup.Membership, []cgroupLevel{{c, "."}}, mount}
		}
		_ = mount.Close() // The directory is read-only.
	}
	return cgroup
}

// Close releases the directory that c holds open, if any.
func (c *Cgroup) Close() error {
	if c.mount == nil {
		return nil
	}
	return c.mount.Close()
}

func findCgroup(root fs.FS, pid int) *Cgroup {
	cgroup := &Cgroup{root: root, Membership: readMembership(root, pid)}
	for line := range strings.Lines(cgroup.Membership) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		name, group, _ := strings.Cut(rest, ":")
		for _, c := range memoryControllers {
			// In a container the process's cgroup is at the mount root, regardless of the path
			// in line.
			for dir := path.Join(c.mountPath, group); c.name == name && strings.HasPrefix(dir, c.mountPath); dir = path.Dir(dir) {
				if _, err := fs.Stat(root, path.Join(dir, c.limitFile)); err == nil {
					cgroup.levels = append(cgroup.levels, cgroupLevel{c, dir})
				}
			}
		}
	}
	return cgroup
}

// ReadLimit returns the limit and the usage, in bytes, of the level that is nearest
// to its limit. usage excludes inactive page cache. ok is false if there is no limit.
func (c *Cgroup) ReadLimit() (limit, usage int64, ok bool) {
	for _, level := range c.levels {
		levelLimit, isLimited := parseKeyedInt(readText(c.root, level.directory, level.limitFile), "")
		if !isLimited || levelLimit >= unlimitedBytes {
			continue
		}
		total, _ := parseKeyedInt(readText(c.root, level.directory, level.usageFile), "")
		cache, _ := parseKeyedInt(readText(c.root, level.directory, "memory.stat"), level.cacheKey+" ")
		if levelUsage := max(0, total-cache); !ok || levelLimit-levelUsage < limit-usage {
			limit, usage, ok = levelLimit, levelUsage, true
		}
	}
	return limit, usage, ok
}

// ReadOOMKillCount returns how many processes of the innermost cgroup the OOM killer
// has terminated.
func (c *Cgroup) ReadOOMKillCount() (count int64, ok bool) {
	if len(c.levels) == 0 {
		return 0, false
	}
	return parseKeyedInt(readText(c.root, c.levels[0].directory, c.levels[0].eventsFile), "oom_kill ")
}

// readText returns the contents of a file, or "" if it cannot be read.
func readText(root fs.FS, pathElements ...string) string {
	text, _ := fs.ReadFile(root, path.Join(pathElements...))
	return string(text)
}

// parseKeyedInt returns the integer on the first line of text that begins with key.
func parseKeyedInt(text, key string) (n int64, ok bool) {
	for line := range strings.Lines(text) {
		if rest, found := strings.CutPrefix(line, key); found {
			digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, err := strconv.ParseInt(digits, 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
