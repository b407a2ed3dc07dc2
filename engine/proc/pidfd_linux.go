package proc

import (
	"os"

	"golang.org/x/sys/unix"
)

func openPidfd(pid int) *os.File {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), "pidfd")
}

// readPidfdStatus returns the status of a reaped process, or nil if it is unavailable.
func readPidfdStatus(pidfd *os.File) *WaitStatus {
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	if pidfd == nil || unix.IoctlPidfdInfo(int(pidfd.Fd()), &info) != nil || info.Mask&unix.PIDFD_INFO_EXIT == 0 {
		return nil
	}
	return new(WaitStatus(info.Exit_code))
}
