package malloc_test

import (
	"strconv"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
	"gcview/engine/proc/malloc/glibc"
	"gcview/engine/proc/malloc/jemalloc"
	"gcview/engine/proc/proctest"
	"gcview/engine/rubytest"
)

func listMappings(t *testing.T, program *proctest.Program) []proc.Mapping {
	t.Helper()
	maps, err := program.ListMappings()
	if err != nil {
		t.Fatal(err)
	}
	return maps
}

func TestMuslIsIdentified(t *testing.T) {
	t.Parallel()
	program := proctest.Start(t, "testdata/one_block.c", "-specs "+rubytest.RequireLibrary(t, "musl-gcc.specs"))
	if libraries := malloc.FindLibraries(program.Process, listMappings(t, program), program.Image); len(libraries) != 1 || libraries[0].GetName() != "musl" {
		t.Errorf("got %v, expected musl", libraries)
	}
}

func TestStaticJemallocWithoutExportedSymbolsIsOpened(t *testing.T) {
	t.Parallel()
	program := proctest.Start(t, "testdata/one_block.c",
		"-Wl,-u,calloc,--exclude-libs,ALL,--no-as-needed -lm "+rubytest.RequireLibrary(t, "libjemalloc_pic.a"))
	block, err := strconv.ParseUint(strings.TrimSpace(program.FirstLine), 0, 64)
	if err != nil {
		t.Fatal(err)
	}
	libraries := malloc.FindLibraries(program.Process, listMappings(t, program), program.Image)
	if len(libraries) != 2 || libraries[0].GetName() != "program" || libraries[1].GetName() != malloc.Glibc {
		t.Fatalf("got %v, expected the executable and then glibc", libraries)
	}
	if _, err := jemalloc.Open(program.Process, libraries[0].Image, proc.Address(block)); err != nil {
		t.Errorf("jemalloc.Open: %v", err)
	}
	// The hidden symbols do not interpose, so stdio has initialized glibc's main arena.
	if _, err := glibc.Open(program.Process, listMappings(t, program), libraries[1].Image, proc.Address(block)); err == nil {
		t.Error("glibc.Open accepted a block of jemalloc")
	}
}
