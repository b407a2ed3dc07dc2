// Command guestexec runs a program on the emulated arm64 machine of package guest, and
// exits with its status. It serves as the -exec program of go test:
//
//	go build -o /tmp/guestexec ./engine/rubytest/guest/guestexec
//	GOARCH=arm64 go test -exec /tmp/guestexec ./engine/cruby/gc
//
// A program whose path contains a slash is copied from the host, as is ./testdata.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path"
	"strings"
	"syscall"

	"gcview/engine/rubytest/guest"
	"gcview/engine/units"
)

const workingDirectory = "/package"

func main() {
	exitStatus, err := runProgram()
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(exitStatus)
}

func runProgram() (exitStatus int, err error) {
	machine, err := guest.FindMachine()
	if err != nil {
		return 0, err
	}
	files := map[string]string{}
	flag.Func("file", "copy this `path` into the guest's working directory, which is on PATH; repeatable", func(hostPath string) error {
		files[path.Join(workingDirectory, path.Base(hostPath))] = hostPath
		return nil
	})
	flag.StringVar(&machine.CPUModel, "cpu", "", "QEMU's CPU `model`")
	flag.BoolVar(&machine.UsesHostClock, "host-clock", false, "use two CPUs and the host's clock")
	flag.Parse()
	arguments := flag.Args()
	if len(arguments) == 0 {
		return 0, fmt.Errorf("usage: %s [options] program [arguments]", os.Args[0])
	}
	if hostPath := arguments[0]; strings.Contains(hostPath, "/") {
		arguments[0] = path.Join(workingDirectory, path.Base(hostPath))
		files[arguments[0]] = hostPath
	}
	if _, err := os.Stat("testdata"); err == nil {
		files[path.Join(workingDirectory, "testdata")] = "testdata"
	}
	for i, argument := range arguments {
		arguments[i] = units.QuoteArgument(argument)
	}
	script := fmt.Sprintf("mkdir -p %s && cd %[1]s && PATH=$PATH:%[1]s exec %s", workingDirectory, strings.Join(arguments, " "))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
	defer stop()
	return machine.Run(ctx, guest.Command{Script: script, Files: files, Output: os.Stdout})
}
