package extract

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"gcview/engine/cruby/heapwalk"
	"gcview/engine/proc/core"
)

// FromCore reads the objects in the core file at corePath. The interpreter's file
// must be at the path that it had in the process.
func FromCore(ctx context.Context, corePath string, options Options) (_ *Result, err error) {
	file, err := core.Open(corePath)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	result, err := readCore(ctx, file, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", corePath, err)
	}
	result.Command = file.Command
	return result, nil
}

func readCore(ctx context.Context, file *core.File, options Options) (*Result, error) {
	interpreter := file.Executable
	for _, mapping := range file.Mappings {
		if strings.HasPrefix(path.Base(mapping.Path), "libruby") {
			interpreter = mapping.Path
		}
	}
	if err := file.CheckFile(interpreter); err != nil {
		return nil, err
	}
	source, err := heapwalk.Open(ctx, file.Copy)
	if err != nil {
		return nil, err
	}
	return walkHeap(ctx, source, file.Close, false, options)
}
