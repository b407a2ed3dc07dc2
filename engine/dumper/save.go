package dumper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"gcview/engine/dump"
	"gcview/engine/extract"
	"gcview/engine/proc"
	"gcview/engine/task"
)

// Save writes the newest dump to a new file at path, with mode 0600, in the format
// of dump_all, compressed if path ends in .gz or .zst. After an error no file remains.
func (d *Dumper) Save(ctx context.Context, path string, includeValues bool, progress task.ProgressFunc) error {
	switch {
	case d.storageError != nil:
		return fmt.Errorf("the newest dump: %w", d.storageError)
	case d.latestCopy == nil:
		return errors.New("there is no dump to save")
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = dump.CompressForPath(proc.LimitToFreeMemory(file, path), path, func(w io.Writer) error {
		_, err := d.latestCopy.Read(ctx, extract.Options{Dump: w, SkipGraph: true, KeepValues: includeValues, PrintsAllKeys: includeValues, Progress: progress})
		return err
	})
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
