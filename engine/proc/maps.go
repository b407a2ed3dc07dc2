package proc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A Mapping is one line of /proc/PID/maps.
type Mapping struct {
	Range
	// Perms is the permission string in the kernel's format, such as "r-xp".
	Perms string
	// Offset is the file offset at which the mapping starts.
	Offset uint64
	// Inode is 0 for anonymous memory.
	Inode uint64
	// Path names a file in the process's mount namespace, regardless of chroot,
	// or is a label such as "[heap]", or is empty.
	Path string
	// Deleted is true if Path was removed or replaced after it was mapped.
	Deleted bool
}

// IsWritable reports whether the process may write to the mapping.
func (m Mapping) IsWritable() bool { return m.Perms[1] == 'w' }

// IsExecutable reports whether the mapping has execute permission.
func (m Mapping) IsExecutable() bool { return m.Perms[2] == 'x' }

// ReadMaps returns the mappings of process pid, sorted by address.
func ReadMaps(pid int) ([]Mapping, error) {
	text, err := os.ReadFile(Path(pid, "maps"))
	if err != nil {
		return nil, err
	}
	var maps []Mapping
	for line := range strings.Lines(string(text)) {
		m, ok := parseMapping(line)
		if !ok {
			return nil, fmt.Errorf("pid %d: cannot parse the mapping %q", pid, line)
		}
		maps = append(maps, m)
	}
	return maps, nil
}

// parseMapping parses "START-END PERMS OFFSET DEVICE INODE PATH".
func parseMapping(line string) (Mapping, bool) {
	fields := append(strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6), "")
	if len(fields) < 6 || len(fields[1]) != len("rwxp") {
		return Mapping{}, false
	}
	from, to, _ := strings.Cut(fields[0], "-")
	start, err1 := strconv.ParseUint(from, 16, 64)
	end, err2 := strconv.ParseUint(to, 16, 64)
	offset, err3 := strconv.ParseUint(fields[2], 16, 64)
	inode, err4 := strconv.ParseUint(fields[4], 10, 64)
	m := Mapping{Range: Range{Address(start), Address(end)}, Perms: fields[1], Offset: offset, Inode: inode}
	m.Path, m.Deleted = strings.CutSuffix(strings.TrimLeft(fields[5], " "), " (deleted)")
	return m, errors.Join(err1, err2, err3, err4) == nil && start < end
}

// OpenFile opens the backing file of m, in any mount namespace. Opening a deleted
// file requires CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE; [ReadImage] needs
// no file.
func (p *Process) OpenFile(m Mapping) (*os.File, error) {
	if m.Deleted {
		return os.Open(Path(p.PID, m.formatMapFile()))
	}
	return os.Open(p.resolvePath(m))
}

// resolvePath returns the path at which gcview can open the backing file of m.
func (p *Process) resolvePath(m Mapping) string {
	if path, ok := p.TrimRoot(m.Path); ok {
		return Path(p.PID, "root"+path)
	}
	// The file was mapped before chroot. m.Path is valid only if gcview is in the same
	// mount namespace as the process.
	targetNamespace, _ := os.Readlink(Path(p.PID, "ns/mnt"))
	if ownNamespace, _ := os.Readlink("/proc/self/ns/mnt"); targetNamespace == ownNamespace {
		return m.Path
	}
	return Path(p.PID, m.formatMapFile())
}

// TrimRoot converts mappedPath to a path relative to the root directory of the
// process. If mappedPath is outside that directory, ok is false and path equals
// mappedPath.
func (p *Process) TrimRoot(mappedPath string) (path string, ok bool) {
	root, _ := os.Readlink(Path(p.PID, "root")) // If Readlink fails, any use of the returned path also fails.
	if path, ok = strings.CutPrefix(mappedPath, strings.TrimSuffix(root, "/")+"/"); ok {
		path = "/" + path
	}
	return path, ok
}

func (m Mapping) formatMapFile() string {
	return fmt.Sprintf("map_files/%x-%x", uint64(m.Start), uint64(m.End))
}
