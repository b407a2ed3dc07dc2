package overview_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/group"
	"gcview/engine/overview"
	"gcview/engine/overview/overviewtest"
)

type behavior = overviewtest.Behavior

func buildTable(behaviors ...behavior) *overview.Table {
	now := time.Now()
	members := overviewtest.NewServer(0, now)
	for i, b := range behaviors {
		members = append(members, overviewtest.NewWorker(overviewtest.MasterPID+1+i, now, b))
	}
	return overview.NewTable(members, now, time.Minute)
}

func listDeviations(table *overview.Table) string {
	var deviations []string
	for _, p := range table.Processes {
		for _, d := range p.Deviations {
			deviations = append(deviations, fmt.Sprint(p.PID, ":", d.Metric))
		}
	}
	return strings.Join(deviations, " ")
}

func TestOnlyDeviatingWorkersAreMarked(t *testing.T) {
	t.Parallel()
	healthy, large := behavior{RSS: 400 << 20, GCFraction: 0.02}, behavior{RSS: 900 << 20}
	replacement := behavior{RSS: 150 << 20, RSSGrowth: 2 << 20, Age: time.Minute}
	for name, c := range map[string]struct {
		workers  []behavior
		expected string
	}{
		"large":                    {[]behavior{healthy, large, healthy}, "102:rss"},
		"large of two":             {[]behavior{large, healthy}, "101:rss"},
		"two large of four":        {[]behavior{large, healthy, large, healthy}, "101:rss 103:rss"},
		"only worker":              {[]behavior{large}, ""},
		"small":                    {[]behavior{large, healthy, large, large}, ""},
		"small in absolute terms":  {[]behavior{{RSS: 10 << 20}, {RSS: 30 << 20}}, ""},
		"leak":                     {[]behavior{healthy, {RSS: 460 << 20, RSSGrowth: 200 << 10}, healthy}, "102:rss_growth"},
		"all leak":                 {slices.Repeat([]behavior{{RSS: 460 << 20, RSSGrowth: 200 << 10}}, 3), ""},
		"replacement warms up":     {[]behavior{healthy, replacement, healthy}, ""},
		"last of a phased restart": {[]behavior{replacement, replacement, healthy}, ""},
		"GC share":                 {[]behavior{healthy, healthy, {RSS: 400 << 20, GCFraction: 0.3}}, "103:gc_share"},
		"uneven load":              {[]behavior{{RSS: 400 << 20}, {RSS: 400 << 20}, {RSS: 400 << 20, GCFraction: 0.06, MajorRate: 0.1}}, ""},
		"majors":                   {[]behavior{healthy, healthy, {RSS: 400 << 20, MajorRate: 2}}, "103:major_rate"},
	} {
		if deviations := listDeviations(buildTable(c.workers...)); deviations != c.expected {
			t.Errorf("%s: the deviations are %q, expected %q", name, deviations, c.expected)
		}
	}
}

func TestOutlierIsFoundAmongRandomSiblings(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		workers := make([]behavior, 2+random.IntN(15))
		for i := range workers {
			workers[i] = behavior{RSS: (300 + random.Int64N(140)) << 20, GCFraction: 0.08 * random.Float64(), Age: 2 * time.Minute}
		}
		if deviations := listDeviations(buildTable(workers...)); deviations != "" {
			t.Fatalf("%+v: the deviations are %q, expected none", workers, deviations)
		}
		index := random.IntN(len(workers))
		workers[index].RSS = 1 << 30
		if deviations, expected := listDeviations(buildTable(workers...)), fmt.Sprint(101+index, ":rss"); deviations != expected {
			t.Fatalf("%+v: the deviations are %q, expected %q", workers, deviations, expected)
		}
	}
}

func TestTotalsOmitUnmeasuredAndEndedProcesses(t *testing.T) {
	t.Parallel()
	now := time.Now()
	members := append(overviewtest.NewServer(2, now), overviewtest.NewUnreadable(200, now))
	members[2].HasEnded = true
	table := overview.NewTable(members, now, time.Minute)
	totals, expected := table.ComputeTotals(), members[0].PSS.Value+members[1].PSS.Value
	if totals.ProcessCount != 3 || totals.MeasuredCount != 2 || totals.PSS.Value != expected || table.Processes[0].WorkerTotals.PSS.Value != expected {
		t.Errorf("the totals are %+v, expected a PSS of %d from 2 of 3 processes", totals, expected)
	}
}

func TestSelectKeepsWorkersUnderMaster(t *testing.T) {
	t.Parallel()
	now := time.Now()
	members := append([]*group.Member{overviewtest.NewUnreadable(50, now)}, overviewtest.NewServer(2, now)...)
	members[0].RSS = 100 << 20 // It exceeds the master, but not the workers.
	table := overview.NewTable(members, now, time.Minute)
	for query, expected := range map[overview.Query]string{
		{}:                               "50 100 -101 -102 ",
		{IsReversed: true}:               "100 -102 -101 50 ",
		{SortMetric: overview.MetricRSS}: "100 -102 -101 50 ",
		{SortMetric: overview.MetricPSS, IsReversed: true}: "100 -101 -102 50 ",
		{Filter: "WORKER"}:     "101 102 ",
		{Filter: "unreadable"}: "50 ",
	} {
		var order strings.Builder
		for _, p := range table.Select(query).Processes {
			fmt.Fprint(&order, strings.Repeat("-", p.TreeDepth), p.PID, " ")
		}
		if order.String() != expected {
			t.Errorf("%+v: the order is %q, expected %q", query, &order, expected)
		}
	}
	members[1].ParentPID = 101 // The pid of the master's parent has been reused.
	if count := len(table.Select(overview.Query{}).Processes); count != len(members) {
		t.Errorf("%d processes are listed, expected %d", count, len(members))
	}
}

var labelsByCommand = map[string]string{
	"": "",
	"/usr/bin/ruby3.1 -w -I lib /srv/app.rb secret":   "ruby3.1 app.rb",
	"ruby --disable-gems -e secret secret":            "ruby",
	"ruby -ne secret":                                 "ruby",
	"ruby - secret":                                   "ruby",
	"bin/rake import[secret]":                         "rake",
	"puma: cluster worker 0: 100 [shop]":              "puma: cluster worker 0: 100 [shop]",
	"puma 6.4 (ssl://0.0.0.0:443?key=secret) [shop]":  "puma 6.4 (ssl://0.0.0.0:443?…",
	"unicorn worker[1] -c secret":                     "unicorn worker[1]",
	"importer postgres://user:se@cret@db/shop [idle]": "importer postgres://db/shop [idle]",
	"job TOKEN=secret":                                "job TOKEN=…",
}

func TestRemoveArguments(t *testing.T) {
	t.Parallel()
	for command, expected := range labelsByCommand {
		if label := overview.RemoveArguments(command); label != expected {
			t.Errorf("RemoveArguments(%q) = %q, expected %q", command, label, expected)
		}
	}
}

func FuzzRemoveArguments(f *testing.F) {
	for command := range labelsByCommand {
		f.Add(command)
	}
	f.Fuzz(func(t *testing.T, command string) {
		if strings.TrimSpace(command) == "" || strings.Contains(command, "hunter2") {
			return
		}
		if label := overview.RemoveArguments(command + " --password=hunter2"); strings.Contains(label, "hunter2") {
			t.Errorf("the label of %q is %q", command, label)
		}
	})
}
