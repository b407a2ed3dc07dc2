package monitor

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"gcview/engine/group"
	"gcview/engine/snapshot"
)

const (
	manifestName = "process.json"
	// manifestFormat identifies a manifest and its version.
	manifestFormat       = manifestFormatPrefix + "1"
	manifestFormatPrefix = "gcview-monitor-"
	// partialSuffix marks a file that is incomplete until it is renamed.
	partialSuffix  = ".partial"
	traceSuffix    = ".trace"
	dumpNameFormat = "heap-%06d.json.zst"
	// maxManifestBytes exceeds the size of the largest stacks.
	maxManifestBytes = 32 << 20
)

// fileNamePattern matches the names that a manifest may list.
var fileNamePattern = regexp.MustCompile(`^(\d+\.trace|heap-\d+\.json\.zst(\.partial)?)$`)

// errNoManifest indicates that the flight recorder did not write a directory.
var errNoManifest = errors.New("no manifest of gcview monitor")

// A Manifest describes one recorded process, and lists the files in its directory that
// the flight recorder wrote. Only those files are ever deleted.
type Manifest struct {
	Format string `json:"format"`
	// Directory is the base name of the directory. A copy under another name therefore
	// belongs to the user.
	Directory string `json:"directory"`
	// Files lists the trace segments and the dumps, oldest first. A file is listed before
	// it is created, and may since have been deleted.
	Files []string `json:"files"`

	Process snapshot.Process `json:"process"`
	// Name is the kernel's name for the process. Its arguments may contain secrets, and
	// are not stored.
	Name    string `json:"name"`
	Release string `json:"release"`
	// SampleTime is the time of RSS and PeakRSS, which are in bytes.
	SampleTime time.Time `json:"sample_time"`
	RSS        int64     `json:"rss"`
	PeakRSS    int64     `json:"rss_peak"`
	// Exit is nil unless the process was seen to exit. HasEnded is also true after exec.
	Exit     *snapshot.Exit `json:"exit,omitzero"`
	HasEnded bool           `json:"ended"`
	Stacks   *group.Stacks  `json:"stacks,omitzero"`
	// Dumps lists the most recent attempts, oldest first.
	Dumps []Dump `json:"dumps"`
}

// A Dump is an attempt to write a heap dump.
type Dump struct {
	Time time.Time `json:"time"`
	// RSS is in bytes, and Pause in seconds.
	RSS   int64   `json:"rss"`
	Pause float64 `json:"pause,omitzero"`
	// Exactly one of File and Error is set.
	File  string `json:"file,omitempty"`
	Error string `json:"error,omitempty"`
}

func (m *Manifest) encode() ([]byte, error) {
	return json.Marshal(m, jsontext.AllowInvalidUTF8(true)) // A Ruby string may contain arbitrary bytes.
}

// readManifest reads the manifest in directory of root.
func readManifest(root fs.FS, directory string) (*Manifest, error) {
	name := path.Join(directory, manifestName)
	// Opening a FIFO would block.
	if info, err := fs.Stat(root, name); errors.Is(err, fs.ErrPermission) {
		return nil, err
	} else if err != nil || !info.Mode().IsRegular() {
		return nil, errNoManifest
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // The file is read-only.
	m, err := parseManifest(io.LimitReader(file, maxManifestBytes))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return m, nil
}

func parseManifest(in io.Reader) (*Manifest, error) {
	var m Manifest
	err := json.UnmarshalRead(in, &m)
	switch {
	case !strings.HasPrefix(m.Format, manifestFormatPrefix):
		return nil, errNoManifest
	case m.Format != manifestFormat:
		return nil, fmt.Errorf("its format is %q, expected %q; use a newer gcview", m.Format, manifestFormat)
	case err != nil:
		return nil, err
	case m.Exit != nil && m.Exit.Time <= 0:
		return nil, errors.New("exit.time is missing or not positive")
	}
	isInvalid := func(name string) bool { return !fileNamePattern.MatchString(name) }
	if slices.ContainsFunc(m.Files, isInvalid) || slices.ContainsFunc(m.Dumps, func(d Dump) bool { return d.File != "" && isInvalid(d.File) }) {
		return nil, errors.New("a file name is neither that of a trace segment nor that of a heap dump")
	}
	return &m, nil
}

func trimPartial(name string) string { return strings.TrimSuffix(name, partialSuffix) }
