package reexec

import (
	"fmt"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	echoArgs := EntryPoint{Name: "echo-args", Main: func(args []string) { fmt.Print(args) }}
	nested := EntryPoint{Name: "nested", Main: func(args []string) {
		output, err := NewCommand(echoArgs.Name, args...).Output()
		fmt.Printf("%s %v", output, err)
	}}
	Dispatch(EntryPoint{}, echoArgs, nested)
	m.Run()
}

func TestCommandRunsEntryPoint(t *testing.T) {
	t.Parallel()
	if output, err := NewCommand("echo-args", "a", "b").Output(); string(output) != "[a b]" || err != nil {
		t.Errorf("output %q with error %v, expected [a b]", output, err)
	}
}

func TestSubprocessStartsAnotherEntryPoint(t *testing.T) {
	t.Parallel()
	if output, err := NewCommand("nested", "a").Output(); string(output) != "[a] <nil>" || err != nil {
		t.Errorf("output %q with error %v, expected [a] <nil>", output, err)
	}
}

func TestCommandRejectsUnregisteredEntryPoint(t *testing.T) {
	t.Parallel()
	if err := NewCommand("unregistered", "-test.run=^$").Run(); err == nil || !strings.Contains(err.Error(), "reexec.Dispatch") {
		t.Errorf("error %v, expected one that names reexec.Dispatch", err)
	}
}
