// Package guard restores the terminal after an exit that runs no deferred calls: a
// panic in any goroutine, a fatal runtime error, or SIGKILL.
//
// The guard is a second gcview process that blocks on a socket. The runtime copies
// its crash report to the socket. The socket buffer has the minimum size, so the
// crashing process blocks until the guard has restored the terminal and resumed
// reading. The terminal is therefore restored before the shell resumes, and the
// report appears on the main screen.
package guard
