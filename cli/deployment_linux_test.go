package cli_test

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gcview/engine/rubytest"
)

func getDeploymentPath(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../docs/deploy", name))
	failOnError(t, err)
	return path
}

func readDeploymentFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(getDeploymentPath(t, name))
	failOnError(t, err)
	return string(text)
}

func TestAlertRulesPassTheirUnitTests(t *testing.T) {
	t.Parallel()
	_, err := exec.LookPath("promtool")
	rubytest.RequireDependency(t, err == nil, "promtool")
	runExpectingCode(t, 0, exec.Command("promtool", "check", "rules", getDeploymentPath(t, "alerts.yml")))
	runExpectingCode(t, 0, exec.Command("promtool", "test", "rules", getDeploymentPath(t, "alerts_test.yml")))
}

func TestDeploymentFilesUseExistingFlags(t *testing.T) {
	t.Parallel()
	help, _ := runGCView(t, 0, "monitor", "--help")
	for _, name := range []string{"gcview.service", "sidecar.yaml", "daemonset.yaml"} {
		command := regexp.MustCompile(`monitor,? --.*`).FindString(readDeploymentFile(t, name))
		if command == "" {
			t.Errorf("%s does not run gcview monitor", name)
		}
		for _, flag := range regexp.MustCompile(`--[a-z-]+`).FindAllString(command, -1) {
			if !strings.Contains(help, " "+flag+" ") {
				t.Errorf("%s uses the unknown flag %s", name, flag)
			}
		}
	}
}

// createOptionalCgroup is like createMemoryCgroup, but returns "" instead of skipping t.
func createOptionalCgroup(t *testing.T, limitBytes int) string {
	t.Helper()
	isAvailable := false
	t.Run("memory cgroup", func(t *testing.T) { isAvailable = createMemoryCgroup(t, limitBytes) != "" })
	if !isAvailable {
		return ""
	}
	return createMemoryCgroup(t, limitBytes)
}

// isMetricUnavailable reports whether query uses a metric that this machine cannot provide.
func (f *prometheusFixture) isMetricUnavailable(query string) bool {
	return f.cgroup == "" && strings.Contains(query, "ruby_cgroup_") ||
		strings.Contains(query, "ruby_gc_pause_") && strings.Contains(string(f.monitor.log.readContent()), "are not measured")
}

// checkDeploymentQueries waits until each query of the dashboard and its variables, and each
// metric of the alert rules, returns a number.
func (f *prometheusFixture) checkDeploymentQueries() {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	failOnError(f.t, json.Unmarshal([]byte(readDeploymentFile(f.t, "dashboard.json")), &dashboard))
	queries := regexp.MustCompile(`\b(ruby|gcview)_\w+(\{.*?\})?`).FindAllString(readDeploymentFile(f.t, "alerts.yml"), -1)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(variable.Query, `count_values("value", $1) by ($2)`))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(dashboard.Panels) == 0 {
		f.t.Fatal("the dashboard has no panels")
	}
	variables := strings.NewReplacer("$instance", ".+", "$pid", ".+", "$__rate_interval", "1m")
	for _, query := range queries {
		if f.isMetricUnavailable(query) {
			f.t.Logf("not checked: %s", query)
			continue
		}
		waitUntilTrue(f.t, query+" returns data", func() bool {
			for _, value := range f.runQuery(variables.Replace(query)) {
				if !math.IsNaN(value) {
					return true
				}
			}
			return false
		})
	}
	rules, err := fetchURL("http://" + f.address + "/api/v1/rules")
	failOnError(f.t, err)
	if expected := strings.Count(readDeploymentFile(f.t, "alerts.yml"), "- alert:"); strings.Count(rules, `"health":"ok"`) != expected || strings.Contains(rules, `"state":"firing"`) {
		f.t.Errorf("expected %d healthy rules and no alert: %s", expected, rules)
	}
}
