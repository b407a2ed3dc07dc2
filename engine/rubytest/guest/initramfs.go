package guest

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// File types in the mode of a cpio entry.
const (
	typeDirectory = 0o040000
	typeRegular   = 0o100000
	typeSymlink   = 0o120000
)

// An initramfs is a cpio archive in the "newc" format, which the kernel unpacks into its
// root file system. A later entry replaces an earlier one with the same path.
type initramfs struct{ bytes.Buffer }

func (a *initramfs) addEntry(guestPath string, mode int, content []byte) {
	// The fields are inode, mode, uid, gid, nlink, mtime, size, four device numbers, name size and checksum.
	fmt.Fprintf(&a.Buffer, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00", 0, mode, 0, 1, 0, len(content), 0, len(guestPath)+1, 0, guestPath)
	a.addPadding()
	a.Write(content)
	a.addPadding()
}

func (a *initramfs) addPadding() { a.Write(make([]byte, -a.Len()&3)) }

// addDirectory adds guestPath and its ancestors, which the kernel does not create.
func (a *initramfs) addDirectory(guestPath string) {
	if parent := path.Dir(guestPath); parent != guestPath {
		a.addDirectory(parent)
		a.addEntry(guestPath, typeDirectory|0o755, nil)
	}
}

// addTree adds the file or directory at hostPath as guestPath, except for the subtree
// at excludedHostPath.
func (a *initramfs) addTree(guestPath, hostPath, excludedHostPath string) error {
	a.addDirectory(path.Dir(guestPath))
	return filepath.Walk(hostPath, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if name == excludedHostPath {
			return fs.SkipDir
		}
		relativePath, err := filepath.Rel(hostPath, name)
		if err != nil {
			return err
		}
		fileType, content := typeDirectory, []byte(nil)
		switch {
		case info.Mode()&fs.ModeSymlink != 0:
			var target string
			target, err = os.Readlink(name)
			fileType, content = typeSymlink, []byte(target)
		case !info.IsDir():
			fileType = typeRegular
			content, err = os.ReadFile(name)
		}
		a.addEntry(path.Join(guestPath, filepath.ToSlash(relativePath)), fileType|int(info.Mode().Perm()), content)
		return err
	})
}
