package cruby

import (
	"errors"
	"slices"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/proctest"
)

func TestInterpreterCandidatesExcludeLibrariesAndDataFiles(t *testing.T) {
	t.Parallel()
	var maps []proc.Mapping
	for _, file := range []string{"/opt/static-server", "/lib/libc.so.6", "/gems/parser.so", "/lib/libruby.so.3.4"} {
		maps = append(maps, proc.Mapping{Path: file, Inode: 1, Perms: "r--p"}, proc.Mapping{Path: file, Inode: 1, Perms: "r-xp", Offset: 4096})
	}
	maps = append(maps, proc.Mapping{Path: "/data/app.db", Inode: 1, Perms: "r--s"})
	var paths []string
	for _, m := range findInterpreterMappings(maps) {
		paths = append(paths, m.Path)
	}
	if expected := []string{"/lib/libruby.so.3.4", "/opt/static-server"}; !slices.Equal(paths, expected) {
		t.Errorf("the candidates are %v, expected %v", paths, expected)
	}
}

// A startingProcess has no mappings until its memory is read, as if the dynamic linker ran
// between two calls.
type startingProcess struct {
	*proc.Process
	isLinked bool
}

func (p *startingProcess) Read(buf []byte, a proc.Address) error {
	p.isLinked = true
	return p.Process.Read(buf, a)
}

func (p *startingProcess) ListMappings() ([]proc.Mapping, error) {
	if !p.isLinked {
		return nil, nil
	}
	return p.Process.ListMappings()
}

func TestCLibraryIsIdentifiedAfterRubyHasStarted(t *testing.T) {
	t.Parallel()
	p := proctest.Start(t, "testdata/getters.c", "-O2 -DDURING_GC_BIT=37")
	ruby := Ruby{AddressSpace: &startingProcess{Process: p.Process}, Image: p.Image, Architecture: arch.Host, Release: "3.4.8"}
	expected := (&Ruby{AddressSpace: p.Process}).hasGlibcMapping()
	if err := ruby.LocateObjspace(); err != nil || ruby.ABI.IsGlibc != expected {
		t.Errorf("IsGlibc is %t with error %v, expected %t", ruby.ABI.IsGlibc, err, expected)
	}
}

func TestWideLoadOfTheFlagsMustSelectDuringGC(t *testing.T) {
	t.Parallel()
	for bitIndex, expected := range map[string]error{"37": nil, "5": ErrUnsupported, "38": ErrUnsupported} {
		p := proctest.Start(t, "testdata/getters.c", "-O2 -DDURING_GC_BIT="+bitIndex)
		ruby := Ruby{AddressSpace: p.Process, Image: p.Image, Architecture: arch.Host, Release: "3.4.8"}
		if err := ruby.LocateObjspace(); !errors.Is(err, expected) {
			t.Errorf("with during_gc at bit %s the error is %v, expected %v", bitIndex, err, expected)
		}
	}
}
