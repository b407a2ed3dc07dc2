package proc

import (
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// capSysPtrace is the bit of CAP_SYS_PTRACE in a capability mask.
const capSysPtrace = 19

// TracerName is the process name of gcview's ptrace subprocess.
const TracerName = "gcview-holder"

// A PermissionError describes why the kernel denied access to a process, and the
// remedy.
type PermissionError struct {
	PID           int
	Cause, Remedy string
}

func (e *PermissionError) Error() string {
	return fmt.Sprintf("pid %d %s; %s", e.PID, e.Cause, e.Remedy)
}

// Unwrap returns [fs.ErrPermission].
func (e *PermissionError) Unwrap() error { return fs.ErrPermission }

// DiagnosePermissionError returns a [PermissionError] for a denied read of process
// pid.
func DiagnosePermissionError(pid int) error { return readAccessInfo(pid).diagnoseError(pid) }

// DiagnosePtraceError returns a [PermissionError] for a denied ptrace of process
// pid.
func DiagnosePtraceError(pid int) error {
	accessInfo := readAccessInfo(pid)
	if tracer := accessInfo.target.Int("TracerPid"); tracer != 0 {
		status, _ := ReadStatus(tracer) // The name is optional in the message.
		if status["Name"] == TracerName {
			return &PermissionError{pid, "is already traced by gcview", "stop the profile first, or detach if it is being stepped"}
		}
		return &PermissionError{
			pid, fmt.Sprintf("is already traced by pid %d (%s)", tracer, status["Name"]),
			"detach that first; watching works meanwhile",
		}
	}
	if accessInfo.yamaScope == 1 && !accessInfo.self.HasBit("CapEff", capSysPtrace) {
		// The process is readable, so it is a descendant of gcview, but it was forked and
		// not only exec'd.
		return &PermissionError{
			pid, "was forked by a wrapper, and Yama (kernel.yama.ptrace_scope is 1) lets gcview only watch it",
			"to stop it too, have the wrapper `exec` Ruby, or use sudo",
		}
	}
	return accessInfo.diagnoseError(pid)
}

// Either of these capabilities opens the files of another user in /proc.
const capDACOverride, capDACReadSearch = 1, 2

// accessInfo contains the inputs of the kernel's ptrace access check.
type accessInfo struct {
	self, target Status
	// yamaScope is kernel.yama.ptrace_scope, or 0 without Yama.
	yamaScope int
}

// readAccessInfo reads the inputs of the access check for pid. Unreadable fields
// stay zero, which makes the diagnosis less specific.
func readAccessInfo(pid int) accessInfo {
	var a accessInfo
	a.self, _ = ReadStatus(os.Getpid())
	a.target, _ = ReadStatus(pid)
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	a.yamaScope, _ = strconv.Atoi(strings.TrimSpace(string(scope)))
	return a
}

func (a accessInfo) diagnoseError(pid int) error {
	owner, capable := a.target.Int("Uid"), a.self.HasBit("CapEff", capSysPtrace)
	err := &PermissionError{PID: pid}
	switch {
	case a.yamaScope == 3:
		err.Cause = "is unreadable for all users under Yama (kernel.yama.ptrace_scope is 3)"
		err.Remedy = "only a reboot can lower that setting"
	case !capable && a.self.Int("Uid") == 0:
		err.Cause = "cannot be read because root lacks CAP_SYS_PTRACE here, as in most containers"
		err.Remedy = "add SYS_PTRACE (docker --cap-add, or securityContext.capabilities in Kubernetes), or use `gcview run`"
	case !capable && owner != a.self.Int("Uid"):
		err.Cause = "belongs to another user (" + LookupUserName(owner) + ")"
		err.Remedy = "run gcview as that user, or with sudo"
	case !capable && a.yamaScope == 2:
		err.Cause = "is protected by Yama (kernel.yama.ptrace_scope is 2)"
		err.Remedy = "use sudo"
	case !capable && a.yamaScope == 1:
		err.Cause = "is protected by Yama (kernel.yama.ptrace_scope is 1)"
		err.Remedy = "use sudo, start it with `gcview run`, or set `sysctl kernel.yama.ptrace_scope=0`"
	case !capable:
		err.Cause = "has changed its user or group, or holds privileges that gcview lacks"
		err.Remedy = "use sudo; a container also needs SYS_PTRACE"
	case owner != a.self.Int("Uid") && !a.self.HasBit("CapEff", capDACOverride) && !a.self.HasBit("CapEff", capDACReadSearch):
		err.Cause = "belongs to another user, and gcview lacks CAP_DAC_READ_SEARCH to open its memory"
		err.Remedy = "add that capability to CAP_SYS_PTRACE, or run gcview as that user"
	default:
		err.Cause = "is protected by a security policy (SELinux, AppArmor or seccomp) or by its user namespace"
		err.Remedy = "allow ptrace in that policy, or run gcview on the host"
	}
	return err
}

// LookupUserName returns the user name for uid, or "uid N" if the lookup fails.
func LookupUserName(uid int) string {
	id := strconv.Itoa(uid)
	if u, err := user.LookupId(id); err == nil {
		return u.Username
	}
	return "uid " + id
}
