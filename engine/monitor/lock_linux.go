package monitor

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lockWritableDirectory takes a lock that the kernel releases when gcview exits.
func lockWritableDirectory(directory *os.File) error {
	if err := unix.Faccessat(int(directory.Fd()), ".", unix.W_OK, unix.AT_EACCESS); err != nil {
		return err
	}
	err := unix.Flock(int(directory.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another gcview monitor is using the directory")
	}
	return err
}

// unlockDirectory releases the lock at once. Closing directory would not while a child
// between fork and exec has a copy of its descriptor.
func unlockDirectory(directory *os.File) error { return unix.Flock(int(directory.Fd()), unix.LOCK_UN) }
