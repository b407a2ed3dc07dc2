package proc

import (
	"strconv"
	"strings"
)

// GetNamespaceTID returns the thread's id in its innermost PID namespace.
func (s Status) GetNamespaceTID() int {
	ids := s["NSpid"]
	if id, err := strconv.Atoi(ids[strings.LastIndexAny(ids, " \t")+1:]); err == nil {
		return id
	}
	return s.Int("Pid")
}
