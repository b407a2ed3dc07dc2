package cli_test

import (
	"testing"

	"gcview/engine/rubytest"
)

func TestReportOnWorkersHasCausesOfCopying(t *testing.T) {
	t.Parallel()
	server, workerPIDs := startForkingServer(t, rubytest.RequireNewest(t))
	type process struct {
		MasterPID int `json:"master_pid"`
		Sharing   struct {
			Causes map[string]int64 `json:"causes"`
		} `json:"sharing"`
	}
	r := runJSON[struct {
		Processes []process `json:"processes"`
	}](t, "report", "--workers", "--pauses", "--duration", "200ms", server.pid)
	comparedCount := 0
	for _, p := range r.Processes {
		if p.MasterPID != 0 && p.Sharing.Causes["outside_ruby_pages"] > 0 {
			comparedCount++
		}
	}
	if comparedCount != len(workerPIDs) {
		t.Errorf("expected the causes of copying in %d workers, got %+v", len(workerPIDs), r.Processes)
	}
}
