package native

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/tracer/tracertest"
)

// buildBinary compiles testdata/chain.c with flags, runs postBuildScript in the
// output directory and returns the binary's path.
func buildBinary(t *testing.T, flags, postBuildScript string) string {
	t.Helper()
	for _, tool := range []string{"cc", "objcopy"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip(err)
		}
	}
	dir := t.TempDir()
	script := `cc -O2 ` + flags + ` -o "$0/chain" testdata/chain.c && cd "$0" && ` + postBuildScript
	if out, err := exec.CommandContext(t.Context(), "sh", "-c", script, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "chain")
}

func TestUnwind(t *testing.T) {
	const (
		namedPattern     = "^inner middle outer main$"
		unnamedPattern   = `^(chain\+0x[0-9a-f]+ ?){4}$`
		splitDebugScript = "objcopy --only-keep-debug chain chain.debug && objcopy --strip-all --add-gnu-debuglink=chain.debug chain"
	)
	for name, c := range map[string]struct{ flags, postBuildScript, expected string }{
		"by eh_frame":                  {"-fomit-frame-pointer", ":", namedPattern},
		"at a fixed address":           {"-fomit-frame-pointer -no-pie", ":", namedPattern},
		"by frame pointers":            {"-fno-omit-frame-pointer -fno-asynchronous-unwind-tables", ":", namedPattern},
		"stripped":                     {"", "objcopy --strip-all chain", unnamedPattern},
		"with a debug link":            {"", splitDebugScript + " && mkdir .debug && mv chain.debug .debug", namedPattern},
		"with a mismatched debug link": {"", splitDebugScript + " && echo >>chain.debug", unnamedPattern},
	} {
		t.Run(name, func(t *testing.T) {
			program := tracertest.Start(t, exec.CommandContext(t.Context(), buildBinary(t, c.flags, c.postBuildScript)))
			var regs Registers
			var end proc.Address
			if _, err := fmt.Sscan(program.ReadLine(), &regs.PC, &regs.SP, &regs.BP, &end); err != nil {
				t.Fatal(err)
			}
			process, err := proc.Open(program.Pid)
			if err != nil {
				t.Fatal(err)
			}
			defer process.Close() //nolint:errcheck // The handle is read-only.
			stack, err := proc.ReadStruct(process, regs.SP, int(end-regs.SP))
			if err != nil {
				t.Fatal(err)
			}
			frames, complete := NewAddressSpace(process).Unwind(nil, regs, stack)
			var names []string
			for _, frame := range frames {
				names = append(names, frame.Name)
			}
			if got := strings.Join(names, " "); !complete || !regexp.MustCompile(c.expected).MatchString(got) {
				t.Errorf("got frames %q, complete %v", got, complete)
			}
		})
	}
}

func TestDebugSymbolsByBuildID(t *testing.T) {
	binary := buildBinary(t, "-Wl,--build-id=0xc0ffee42",
		"mkdir -p usr/lib/debug/.build-id/c0 && objcopy --only-keep-debug chain usr/lib/debug/.build-id/c0/ffee42.debug && objcopy --strip-all chain")
	file, err := elf.Open(binary)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close() //nolint:errcheck // The file is read-only.
	if symbols := findDebugSymbols(file, filepath.Dir(binary), "/bin"); !slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == "middle" }) {
		t.Errorf("got %v", symbols)
	}
}

// readelf is the reference for every unwind table row of every function in the C
// library.
func TestUnwindRulesMatchReadelf(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "cat")
	program := tracertest.Start(t, cmd)
	program.SendLine("loaded")
	program.ExpectLine("loaded")
	maps, err := proc.ReadMaps(program.Pid)
	i := slices.IndexFunc(maps, func(m proc.Mapping) bool { return strings.Contains(m.Path, "/libc.so") })
	if err != nil || i < 0 {
		t.Skip("needs a cat that is linked with glibc")
	}
	if _, err := exec.LookPath("readelf"); err != nil {
		t.Skip(err)
	}
	cmd = exec.CommandContext(t.Context(), "readelf", "--debug-dump=frames-interp,no-follow-links", maps[i].Path)
	cmd.Stderr = os.Stderr
	text, err := cmd.Output()
	process, openErr := proc.Open(program.Pid)
	if err != nil || openErr != nil {
		t.Fatal(err, openErr)
	}
	defer process.Close() //nolint:errcheck // The handle is read-only.
	libc := &library{process: process, firstMapping: maps[i]}
	libc.load()

	registerNames := map[cfaBase]string{baseSP: "rsp", baseBP: "rbp"}
	if arch.Host == arch.ARM64 {
		registerNames = map[cfaBase]string{baseSP: "sp", baseBP: "x29"}
	}
	var columns []string
	var rowCount int
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		var pc proc.Address
		if len(fields) > 0 && fields[0] == "LOC" {
			columns = fields
		} else if _, err := fmt.Sscanf(line, "%x ", &pc); err == nil && pc != 0 && len(fields) == len(columns) &&
			(strings.HasPrefix(fields[1], registerNames[baseSP]) || strings.HasPrefix(fields[1], registerNames[baseBP])) {
			r := libc.lookupInstruction(libc.bias + pc).rule
			got := fmt.Sprintf("%s%+d c%d", registerNames[r.base], r.offset, r.savedBP)
			expected := fields[1] + " c0"
			if bp := slices.Index(columns, registerNames[baseBP]); bp > 0 && fields[bp][0] == 'c' {
				expected = fields[1] + " c" + strings.TrimPrefix(fields[bp][1:], "+")
			}
			if rowCount++; got != expected {
				t.Errorf("at %v: got %s, expected %s", pc, got, expected)
			}
		}
	}
	if t.Logf("%d rows", rowCount); rowCount < 1000 {
		t.Error("fewer than 1000 readelf rows were parsed")
	}
}
