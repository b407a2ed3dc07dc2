package monitor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gcview/engine/proc"
	"gcview/engine/units"
)

const (
	// DefaultMaxSize is the default of [Options.MaxSize].
	DefaultMaxSize = 1 << 30
	// MinMaxSize is the minimum of [Options.MaxSize].
	MinMaxSize = 1 << 20

	// entryBytes is added to the size of each file and directory, for its last block.
	entryBytes = 4096
	// Stacks and heap dumps contain paths and names of the application.
	privateFileMode, privateDirectoryMode = 0o600, 0o700

	// A full disk lowers the size limit for reducedLimitDuration, but never below
	// minReducedLimit.
	reducedLimitDuration = 10 * time.Minute
	minReducedLimit      = 256 << 10
	// errorLogInterval is the minimum interval between logged write errors.
	errorLogInterval = time.Minute
)

var errSizeLimit = errors.New("the files that are being written have reached --max-size")

// A store is a directory whose files stay within a size limit. It deletes only files that
// a manifest lists, oldest first. It is safe for concurrent use.
type store struct {
	root *os.Root
	// lock is the open directory, which is locked against a second monitor.
	lock    *os.File
	maxSize int64
	log     func(string)
	// The metrics read size and errorCount without mu, which is held during deletions.
	size, errorCount, recorderCount atomic.Int64

	mu sync.Mutex
	// closedFiles contains the files that may be deleted, oldest first.
	closedFiles []*storedFile
	// reducedLimit applies until reducedLimitTime. fullDiskSize is the largest size at
	// which the disk was full.
	reducedLimit, fullDiskSize     int64
	reducedLimitTime, errorLogTime time.Time
}

// A storedFile is a file or directory whose size counts against the limit.
type storedFile struct {
	path      string
	size      int64
	isDeleted atomic.Bool
}

func openStore(directory string, maxSize int64, log func(string)) (_ *store, err error) {
	s := &store{maxSize: maxSize, log: log}
	if err := os.MkdirAll(directory, privateDirectoryMode); err != nil {
		return nil, err
	}
	if s.root, err = os.OpenRoot(directory); err != nil {
		return nil, err
	}
	if s.lock, err = s.root.Open("."); err == nil {
		err = lockWritableDirectory(s.lock)
	}
	if err == nil {
		err = s.loadFiles()
	}
	if err != nil {
		_ = s.close() // The files are read-only.
		return nil, fmt.Errorf("cannot record in %s: %w", directory, err)
	}
	return s, nil
}

func (s *store) close() error {
	return errors.Join(unlockDirectory(s.lock), s.lock.Close(), s.root.Close())
}

// loadFiles adds the files of earlier runs, and deletes their incomplete ones.
func (s *store) loadFiles() error {
	entries, err := fs.ReadDir(s.root.FS(), ".")
	writeTimes := map[*storedFile]time.Time{}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		m, err := readManifest(s.root.FS(), entry.Name())
		if err != nil || m.Directory != entry.Name() {
			continue
		}
		// The order within a directory is preserved, so that its manifest is deleted after the
		// files that it lists.
		var writeTime time.Time
		add := func(f *storedFile) {
			s.closedFiles, writeTimes[f] = append(s.closedFiles, f), writeTime
			s.size.Add(f.size)
		}
		for _, name := range append(m.Files, manifestName+partialSuffix, manifestName) {
			name = path.Join(m.Directory, name)
			info, err := s.root.Lstat(name)
			if err != nil || !info.Mode().IsRegular() || (info.Size() == 0 || strings.HasSuffix(name, partialSuffix)) && s.root.Remove(name) == nil {
				continue
			}
			if info.ModTime().After(writeTime) {
				writeTime = info.ModTime()
			}
			add(&storedFile{path: name, size: entryBytes + info.Size()})
		}
		add(&storedFile{path: m.Directory, size: entryBytes})
	}
	slices.SortStableFunc(s.closedFiles, func(a, b *storedFile) int { return writeTimes[a].Compare(writeTimes[b]) })
	return cmp.Or(err, s.reserveBytes(&storedFile{}, 0))
}

func (s *store) getLimit() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.getLimitLocked()
}

func (s *store) getLimitLocked() int64 {
	if time.Now().Before(s.reducedLimitTime) {
		return min(s.reducedLimit, s.maxSize)
	}
	return s.maxSize
}

// reserveBytes deletes the oldest files until byteCount more bytes fit, and adds them to f.
func (s *store) reserveBytes(f *storedFile, byteCount int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.size.Load()+byteCount > s.getLimitLocked() {
		if len(s.closedFiles) == 0 {
			return errSizeLimit
		}
		// A later run would not recognise a directory without its manifest, and never delete it.
		if name := s.deleteOldestFile(); len(s.closedFiles) > 0 && s.closedFiles[0].path == path.Dir(name) {
			s.deleteOldestFile()
		}
	}
	f.size += byteCount
	s.size.Add(byteCount)
	return nil
}

// deleteOldestFile deletes the first of s.closedFiles, and returns its path.
func (s *store) deleteOldestFile() string {
	f := s.closedFiles[0]
	s.closedFiles[0], s.closedFiles = nil, s.closedFiles[1:]
	s.deleteFile(f)
	return f.path
}

// deleteFile deletes f, which must not be in closedFiles afterwards.
func (s *store) deleteFile(f *storedFile) {
	_ = s.root.Remove(f.path) // The user may have deleted the file, or added one to the directory.
	s.untrackFile(f)
}

func (s *store) untrackFile(f *storedFile) {
	f.isDeleted.Store(true)
	s.size.Add(-f.size)
}

// releaseFiles allows the deletion of files, in their order.
func (s *store) releaseFiles(files ...*storedFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closedFiles = append(s.closedFiles, files...)
}

// createDirectory creates a new directory whose name starts with prefix.
func (s *store) createDirectory(prefix string) (*storedFile, error) {
	f := &storedFile{path: prefix}
	if err := s.reserveBytes(f, entryBytes); err != nil {
		return nil, err
	}
	for index := 2; ; index++ {
		switch err := s.root.Mkdir(f.path, privateDirectoryMode); {
		case err == nil:
			return f, nil
		case !errors.Is(err, fs.ErrExist):
			s.untrackFile(f)
			return nil, err
		}
		f.path = fmt.Sprintf("%s-%d", prefix, index)
	}
}

// A fileWriter appends to a new file of a store.
type fileWriter struct {
	*storedFile
	store *store
	file  *os.File
	// write checks the free memory if the file is on tmpfs.
	write func([]byte) (int, error)
}

// createFile fails if name exists.
func (s *store) createFile(name string) (_ *fileWriter, err error) {
	w := &fileWriter{storedFile: &storedFile{path: name}, store: s}
	if err := s.reserveBytes(w.storedFile, entryBytes); err != nil {
		return nil, err
	}
	if w.file, err = s.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, privateFileMode); err != nil {
		s.untrackFile(w.storedFile)
		return nil, err
	}
	w.write = proc.LimitToFreeMemory(w.file, name).Write
	return w, nil
}

// Write writes all of data or, by truncating the file, none of it.
func (w *fileWriter) Write(data []byte) (int, error) {
	byteCount := int64(len(data))
	if err := w.store.reserveBytes(w.storedFile, byteCount); err != nil {
		return 0, err
	}
	if _, err := w.write(data); err != nil {
		w.size -= byteCount
		w.store.size.Add(-byteCount)
		return 0, errors.Join(err, w.file.Truncate(w.size-entryBytes))
	}
	return len(data), nil
}

// closeAndRename completes the partial file w, or deletes it if writeErr is not nil.
func (w *fileWriter) closeAndRename(writeErr error) error {
	err, name := cmp.Or(writeErr, w.file.Close()), trimPartial(w.path)
	if err == nil {
		err = w.store.root.Rename(w.path, name)
	}
	if err != nil {
		w.store.deleteFile(w.storedFile)
		return err
	}
	w.path = name
	return nil
}

// handleError logs a failed write. If the disk is full, it lowers the size limit, so that
// recent data replaces old data. The limit stays at half of the size or more, because
// another program may take all the space that is freed.
func (s *store) handleError(err error) {
	s.errorCount.Add(1)
	s.mu.Lock()
	message := "recording failed, and will be retried: " + err.Error()
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		size := s.size.Load()
		s.fullDiskSize = max(s.fullDiskSize, size)
		s.reducedLimit, s.reducedLimitTime = max(size*3/4, s.fullDiskSize/2, minReducedLimit), time.Now().Add(reducedLimitDuration)
		message += "; keeping at most " + units.FormatBytes(s.getLimitLocked())
	}
	isLogged := time.Since(s.errorLogTime) > errorLogInterval
	if isLogged {
		s.errorLogTime = time.Now()
	}
	s.mu.Unlock()
	if isLogged {
		s.log(message)
	}
}
