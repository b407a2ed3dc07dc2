// Package guest runs commands on an emulated Linux arm64 machine, which has no network
// and no disk. Its kernel and root file system are the directory in GCVIEW_ARM64_ROOT,
// which .ci/unpack-arm64 fills.
package guest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	emulatorName = "qemu-system-aarch64"
	// statusPrefix precedes the command's exit status on the console.
	statusPrefix = "guest exit status: "
)

// initScript is process 1. stty stops the console from translating newlines, and the pipe
// keeps the command from treating the console as its terminal.
const initScript = `#!/bin/busybox sh
export PATH=/usr/local/bin:/usr/bin:/bin HOME=/root
/bin/busybox mkdir -p /proc /sys /tmp /root
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts && mount -t devpts devpts /dev/pts
ip link set lo up
stty -opost
{ sh /command </dev/null 2>&1; echo "` + statusPrefix + `$?"; } | cat
poweroff -f
`

// A Machine is the configuration of an emulated machine.
type Machine struct {
	// RootDirectory contains the root file system, with the kernel in boot.
	RootDirectory string
	// CPUModel is a value of QEMU's -cpu option. The default is a Neoverse N1.
	CPUModel string
	// UsesHostClock selects two CPUs and the host's clock. By default there is one CPU,
	// and the clock advances by one nanosecond per instruction and skips idle time, so
	// that the host's load cannot make a timeout expire.
	UsesHostClock bool
}

// FindMachine returns the machine in GCVIEW_ARM64_ROOT. The error names what is missing.
func FindMachine() (Machine, error) {
	machine := Machine{RootDirectory: os.Getenv("GCVIEW_ARM64_ROOT")}
	if machine.RootDirectory == "" {
		return machine, errors.New("GCVIEW_ARM64_ROOT is not set to a directory from .ci/unpack-arm64")
	}
	_, err := exec.LookPath(emulatorName)
	return machine, err
}

// A Command is a shell script and the files that it needs.
type Command struct {
	// Script runs as root in BusyBox's sh.
	Script string
	// Files maps absolute paths in the guest to files or directories of the host.
	Files map[string]string
	// Output receives standard output and standard error, and any kernel panic.
	Output io.Writer
}

// Run boots the machine, runs command, and returns its exit status.
func (m Machine) Run(ctx context.Context, command Command) (exitStatus int, err error) {
	kernelPaths, _ := filepath.Glob(filepath.Join(m.RootDirectory, "boot", "vmlinuz-*"))
	if len(kernelPaths) != 1 {
		return 0, fmt.Errorf("%s/boot contains %d kernels, expected 1", m.RootDirectory, len(kernelPaths))
	}
	directory, err := os.MkdirTemp("", "gcview-guest-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(directory)) }()
	initramfsPath := filepath.Join(directory, "initramfs")
	if err := m.writeInitramfs(initramfsPath, command); err != nil {
		return 0, err
	}

	emulator := exec.CommandContext(ctx, emulatorName, m.buildArguments(kernelPaths[0], initramfsPath)...)
	var stderr strings.Builder
	emulator.Stderr = &stderr
	console, err := emulator.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := emulator.Start(); err != nil {
		return 0, err
	}
	exitStatus, err = copyUntilExitStatus(command.Output, console)
	_ = emulator.Process.Kill() // The machine has no state to save.
	_ = emulator.Wait()
	if err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", emulatorName, cmp.Or(ctx.Err(), err), &stderr)
	}
	return exitStatus, nil
}

func (m Machine) buildArguments(kernelPath, initramfsPath string) []string {
	arguments := []string{
		"-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-machine", "virt", "-cpu", cmp.Or(m.CPUModel, "neoverse-n1"), "-m", "3G",
		"-kernel", kernelPath, "-initrd", initramfsPath,
		"-append", "console=ttyAMA0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0",
	}
	if m.UsesHostClock {
		return append(arguments, "-smp", "2")
	}
	return append(arguments, "-icount", "shift=0,sleep=off")
}

func (m Machine) writeInitramfs(outputPath string, command Command) error {
	var archive initramfs
	if err := archive.addTree("/", m.RootDirectory, filepath.Join(m.RootDirectory, "boot")); err != nil {
		return err
	}
	for guestPath, hostPath := range command.Files {
		if err := archive.addTree(guestPath, hostPath, ""); err != nil {
			return err
		}
	}
	archive.addEntry("/init", typeRegular|0o755, []byte(initScript))
	archive.addEntry("/command", typeRegular|0o644, []byte(command.Script))
	archive.addEntry("TRAILER!!!", 0, nil)
	return os.WriteFile(outputPath, archive.Bytes(), 0o600)
}

// copyUntilExitStatus copies console to output up to statusPrefix, and returns the number after it.
func copyUntilExitStatus(output io.Writer, console io.Reader) (int, error) {
	for reader := bufio.NewReader(console); ; {
		line, readErr := reader.ReadString('\n')
		text, status, hasStatus := strings.Cut(line, statusPrefix)
		if _, err := io.WriteString(output, text); err != nil {
			return 0, err
		}
		if readErr != nil {
			return 0, fmt.Errorf("the console closed before the command exited: %w", readErr)
		}
		if hasStatus {
			return strconv.Atoi(strings.TrimSpace(status))
		}
	}
}
