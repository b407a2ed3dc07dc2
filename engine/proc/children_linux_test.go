package proc

import (
	"bufio"
	"fmt"
	"os/exec"
	"slices"
	"testing"
)

func TestChildrenAreFoundWithAndWithoutChildrenFiles(t *testing.T) {
	t.Parallel()
	// Both children exit when the test closes their input.
	cmd := exec.Command("sh", "-c", "exec 3<&0; cat <&3 & first=$!; cat <&3 & echo $first $!; wait")
	input, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	expected := make([]int, 2)
	if _, err := fmt.Fscan(bufio.NewReader(output), &expected[0], &expected[1]); err != nil {
		t.Fatal(err)
	}
	slices.Sort(expected)
	for name, listChildren := range map[string]func(int) []int{"Children": ListChildren, "scanForChildren": scanForChildren} {
		if children := listChildren(cmd.Process.Pid); !slices.Equal(slices.Sorted(slices.Values(children)), expected) {
			t.Errorf("%s returned %v, expected %v", name, children, expected)
		}
	}
}
