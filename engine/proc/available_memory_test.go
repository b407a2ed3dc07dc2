package proc

import (
	"testing"
	"testing/fstest"
)

func TestAvailableMemoryUsesLowestLimit(t *testing.T) {
	const v1, v2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		files    map[string]string
		expected int64
	}{
		"no limit": {map[string]string{"proc/7/cgroup": "0::/app\n", v2 + "app/memory.max": "max\n"}, 8 << 10},
		"a parent's limit": {map[string]string{
			"proc/7/cgroup": "0::/pod/app\n", v2 + "pod/app/memory.max": "5000\n", v2 + "pod/app/memory.current": "1000\n",
			v2 + "pod/memory.max": "6000\n", v2 + "pod/memory.current": "5000\n", v2 + "pod/memory.stat": "active_file 9\ninactive_file 500\n",
		}, 1500},
		"a container with version 1": {map[string]string{
			"proc/7/cgroup":              "5:cpu:/other\n4:memory:/docker/abc\n0::/\n",
			v1 + "memory.limit_in_bytes": "4000\n", v1 + "memory.usage_in_bytes": "3000\n",
			v1 + "memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
		}, 1200},
		"over the limit": {map[string]string{"proc/7/cgroup": "0::/\n", v2 + "memory.max": "10\n", v2 + "memory.current": "20\n"}, 0},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemFree: 1 kB\nMemAvailable:       8 kB\n")}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := readAvailableMemory(root, 7); got != c.expected {
			t.Errorf("%s: got %d, expected %d", name, got, c.expected)
		}
	}
}
