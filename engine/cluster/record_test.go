package cluster

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"gcview/engine/snapshot"
	"gcview/engine/trace"
)

func TestPrepareDirectoryDeletesOnlyItsOwnTraces(t *testing.T) {
	t.Parallel()
	var content bytes.Buffer
	writer := trace.NewUnbufferedWriter(&content)
	frame := &snapshot.Snapshot{Source: snapshot.Source{Kind: snapshot.KindProcess, Ruby: "3.4", Process: snapshot.Process{PID: 42}}, PageSize: 64 << 10}
	if err := errors.Join(writer.Write(frame), writer.Close()); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		content   []byte
		isDeleted bool
	}{
		"42.trace":      {content.Bytes(), true},
		"42-2.trace":    {content.Bytes(), true},
		"2027-01.trace": {content.Bytes(), false},
		"1.trace":       {[]byte("the output of strace"), false},
	} {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, test.content, 0o600); err != nil {
			t.Fatal(err)
		}
		err := PrepareDirectory(&RecordOptions{Directory: filepath.Dir(path), ReplacesTraces: true})
		if _, statErr := os.Stat(path); (err == nil) != test.isDeleted || (statErr != nil) != test.isDeleted {
			t.Errorf("%s: got error %v and stat error %v, expected deletion to be %t", name, err, statErr, test.isDeleted)
		}
	}
}
