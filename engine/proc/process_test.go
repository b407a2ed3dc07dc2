package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestParseMapping(t *testing.T) {
	for line, expected := range map[string]Mapping{
		"1000-3000 r-xp 0000a000 fe:01 77       /opt/my app/libruby.so (deleted)\n": {
			Range: Range{0x1000, 0x3000}, Perms: "r-xp", Offset: 0xa000, Inode: 77, Path: "/opt/my app/libruby.so", Deleted: true,
		},
		"7f00-8000 rw-p 00000000 00:00 0 \n": {Range: Range{0x7f00, 0x8000}, Perms: "rw-p"},
		"7f00-8000 rw-p 00000000 00:00 0":    {Range: Range{0x7f00, 0x8000}, Perms: "rw-p"},
	} {
		if got, ok := parseMapping(line); !ok || got != expected {
			t.Errorf("%q is %+v, expected %+v", line, got, expected)
		}
	}
}

func FuzzParseMapping(f *testing.F) {
	f.Add("1000-3000 r-xp 0000a000 fe:01 77   [heap]\n")
	f.Fuzz(func(t *testing.T, line string) {
		if m, ok := parseMapping(line); ok && (m.End <= m.Start || m.IsWritable() && m.Perms[1] != 'w') {
			t.Errorf("%q is %+v", line, m)
		}
	})
}

func TestReadDistinguishesFaultFromExit(t *testing.T) {
	if err := CheckPlatform(); err != nil {
		t.Skip(err)
	}
	cmd := exec.CommandContext(t.Context(), "sleep", "60")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p, err := Open(cmd.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	for _, a := range []Address{0, 1 << 63} {
		if _, err := ReadPointer(p, a); !errors.As(err, new(*FaultError)) {
			t.Errorf("ReadPointer(%v) error is %v, expected a FaultError", a, err)
		}
	}
	_, _ = cmd.Process.Kill(), cmd.Wait()
	if _, err := ReadPointer(p, 0); !errors.Is(errors.Join(err, p.Close()), ErrExited) {
		t.Errorf("ReadPointer error after exit is %v, expected ErrExited", err)
	}
}

func TestOpenRejectsThreadID(t *testing.T) {
	if err := CheckPlatform(); err != nil {
		t.Skip(err)
	}
	threads, _ := ListThreads(os.Getpid())
	threads = slices.DeleteFunc(threads, func(tid int) bool { return tid == os.Getpid() })
	if _, err := Open(threads[0]); !errors.Is(err, ErrNoProcess) || !strings.HasSuffix(err.Error(), fmt.Sprint("thread of pid ", os.Getpid())) {
		t.Errorf("got %v", err)
	}
}

func TestPermissionErrorIncludesCauseAndRemedy(t *testing.T) {
	process := func(uid, capabilities string) Status { return Status{"Uid": uid + "\t" + uid, "CapEff": capabilities} }
	user, other := process("4001", "0"), process("4002", "0")
	root, dockerRoot := process("0", "1ffffffffff"), process("0", "a80425fb")
	for _, test := range []struct {
		accessInfo
		cause, remedy string
	}{
		{accessInfo{user, other, 1}, "another user (uid 4002)", "sudo"},
		{accessInfo{user, user, 1}, "ptrace_scope is 1", "gcview run"},
		{accessInfo{user, user, 2}, "ptrace_scope is 2", "sudo"},
		{accessInfo{root, user, 3}, "ptrace_scope is 3", "reboot"},
		{accessInfo{dockerRoot, user, 0}, "lacks CAP_SYS_PTRACE", "--cap-add"},
		{accessInfo{user, user, 0}, "changed its user", "sudo"},
		{accessInfo{Status{"Uid": "0", "CapEff": "0000000000080000"}, user, 0}, "lacks CAP_DAC_READ_SEARCH", "add that capability"},
		{accessInfo{root, user, 1}, "security policy", "allow ptrace"},
	} {
		err := test.diagnoseError(7)
		denied, _ := errors.AsType[*PermissionError](err)
		if !errors.Is(err, fs.ErrPermission) || !strings.Contains(denied.Cause, test.cause) || !strings.Contains(denied.Remedy, test.remedy) {
			t.Errorf("got %q, expected %q and %q", err, test.cause, test.remedy)
		}
	}
}
