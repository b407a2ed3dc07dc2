package proc

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

func TestCgroupLimitAndOOMKillCount(t *testing.T) {
	t.Parallel()
	type result struct {
		limit, usage, killCount int64
		isLimited, hasCount     bool
	}
	const v1, v2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		files    map[string]string
		expected result
	}{
		"no cgroup": {nil, result{}},
		"version 1 without a limit": {map[string]string{
			"proc/7/cgroup": "4:memory:/\n", v1 + "memory.limit_in_bytes": "9223372036854771712\n",
			v1 + "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n",
		}, result{killCount: 3, hasCount: true}},
		"version 2 with a limited parent": {map[string]string{
			"proc/7/cgroup": "0::/pod/app\n", v2 + "pod/app/memory.max": "max\n", v2 + "pod/app/memory.events": "oom 9\noom_kill 2\noom_group_kill 0\n",
			v2 + "pod/memory.max": "6000\n", v2 + "pod/memory.current": "5000\n", v2 + "pod/memory.stat": "inactive_file 500\n",
			v2 + "pod/memory.events": "oom_kill 7\n",
		}, result{6000, 4500, 2, true, true}},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		var got result
		cgroup := findCgroup(root, 7)
		got.limit, got.usage, got.isLimited = cgroup.ReadLimit()
		if got.killCount, got.hasCount = cgroup.ReadOOMKillCount(); got != c.expected {
			t.Errorf("%s: got %+v, expected %+v", name, got, c.expected)
		}
	}
}

func TestCgroupOutsideOurNamespaceIsReadThroughItsOwnMount(t *testing.T) {
	t.Parallel()
	if err := CheckPlatform(); err != nil {
		t.Skip(err)
	}
	const mount = "proc/7/root/sys/fs/cgroup/"
	for members, isExpected := range map[string]bool{"3\n7\n": true, "77\n": false} {
		directory, files := t.TempDir(), fstest.MapFS{}
		for path, text := range map[string]string{
			"proc/7/cgroup": "0::/../app\n", "sys/fs/cgroup/memory.max": "100\n",
			mount + "cgroup.procs": members, mount + "memory.max": "6000\n", mount + "memory.events": "oom_kill 2\n",
		} {
			files[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if err := os.CopyFS(directory, files); err != nil {
			t.Fatal(err)
		}
		cgroup := openCgroup(directory, 7)
		// /proc/PID disappears when the process is reaped.
		if err := os.Rename(filepath.Join(directory, "proc/7"), filepath.Join(directory, "reaped")); err != nil {
			t.Fatal(err)
		}
		limit, _, isLimited := cgroup.ReadLimit()
		killCount, hasCount := cgroup.ReadOOMKillCount()
		if isLimited != isExpected || hasCount != isExpected || isExpected && (limit != 6000 || killCount != 2) {
			t.Errorf("cgroup.procs is %q: got limit %d, %v and oom_kill %d, %v", members, limit, isLimited, killCount, hasCount)
		}
		if err := cgroup.Close(); err != nil {
			t.Error(err)
		}
	}
}
