//go:build !linux

package proc

import "os"

func openPidfd(int) *os.File { return nil }

func readPidfdStatus(*os.File) *WaitStatus { return nil }
