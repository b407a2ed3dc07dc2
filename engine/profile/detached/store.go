package detached

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"gcview/engine/proc"
)

// retentionPeriod is how long the profile of an exited process is retained.
const retentionPeriod = 7 * 24 * time.Hour

// A store locates the profile files of one process.
type store struct {
	dir *os.File
	pid int
}

func openStore(pid int) (*store, error) {
	if err := proc.CheckPlatform(); err != nil {
		return nil, err
	}
	name := filepath.Join(os.TempDir(), "gcview-profiles-"+strconv.Itoa(os.Geteuid()))
	if err := os.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if info, err := os.Lstat(name); err != nil {
		return nil, err
	} else if !info.IsDir() || info.Mode().Perm() != 0o700 || !isOwnedByCurrentUser(info) {
		return nil, fmt.Errorf("%s is not a directory owned by this user with mode 0700; remove it, or set TMPDIR", name)
	}
	dir, err := os.Open(name)
	return &store{dir, pid}, err
}

func (s *store) close() { _ = s.dir.Close() } // The directory was opened read-only.

func (s *store) filePath(extension string) string {
	return filepath.Join(s.dir.Name(), strconv.Itoa(s.pid)+extension)
}

// socketPath returns a path through the directory's descriptor, because the length
// of a socket path is limited.
func (s *store) socketPath() string {
	return fmt.Sprintf("/proc/self/fd/%d/%d.socket", s.dir.Fd(), s.pid)
}

func (s *store) loadState() (*State, error) {
	f, err := os.Open(s.filePath(".profile"))
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // The file is read-only.
	state, err := decodeState(f)
	if err != nil || state.Profile == nil {
		return nil, fmt.Errorf("%s is corrupt; start begins a new profile", f.Name())
	}
	return state, nil
}

func (s *store) saveState(state *State) error {
	f, err := os.Create(s.filePath(".partial"))
	if err != nil {
		return err
	}
	if err := errors.Join(gob.NewEncoder(f).Encode(state), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), s.filePath(".profile"))
}

// removeExpiredFiles removes the files of exited processes that are older than
// retentionPeriod. Errors are ignored.
func (s *store) removeExpiredFiles() {
	files, _ := s.dir.Readdir(0)
	for _, file := range files {
		digits, _, _ := strings.Cut(file.Name(), ".")
		if pid, err := strconv.Atoi(digits); err == nil && proc.ReadStartTicks(pid) == "" && time.Since(file.ModTime()) > retentionPeriod {
			_ = os.Remove(filepath.Join(s.dir.Name(), file.Name()))
		}
	}
}
