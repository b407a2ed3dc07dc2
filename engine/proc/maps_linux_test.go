package proc_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
)

func TestOpenFileUnderChroot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("chroot needs root")
	}
	t.Parallel()
	// The copy of fcntl.so is mapped from inside the new root, and every other file
	// from outside it.
	const program = `require "rbconfig"
		IO.copy_stream("#{RbConfig::CONFIG["archdir"]}/fcntl.so", "#{ARGV[0]}/fcntl.so")
		Dir.chroot(ARGV[0]); require "/fcntl.so"; puts "ready"; $stdout.flush; sleep`
	root := t.TempDir()
	target := tracertest.Start(t, rubytest.RequireNewest(t).Command(t.Context(), "-e", program, root))
	target.ExpectLine("ready")
	process, err := proc.Open(target.Pid)
	if err != nil {
		t.Fatal(err)
	}
	defer process.Close() //nolint:errcheck // The handle is read-only.
	mappings, _ := proc.ReadMaps(target.Pid)
	opened := map[string]bool{}
	for _, mapping := range mappings {
		if !mapping.IsExecutable() || !strings.HasPrefix(mapping.Path, "/") {
			continue
		}
		file, err := process.OpenFile(mapping)
		if err != nil {
			t.Fatal(err)
		}
		opened[filepath.Base(mapping.Path)] = file.Close() == nil
	}
	if !opened["fcntl.so"] || len(opened) < 2 {
		t.Errorf("opened %v, expected fcntl.so and Ruby's own files", opened)
	}
}
