package cruby

import (
	"testing"

	"gcview/engine/proc/arch"
	"gcview/engine/proc/proctest"
	"gcview/engine/snapshot"
)

func TestPrivateDebugCountersAreFound(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"-O3 -s", "-O2", "-O0"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			p := proctest.Start(t, "testdata/counters.c", flags+" -fPIE -pie -Wl,-z,relro")
			counters := FindDebugCounters(&Ruby{AddressSpace: p.Process, Image: p.Image, Architecture: arch.Host})
			if counters == nil {
				t.Fatal("no counters were found")
			}
			values, err := counters.Read(p)
			if err != nil || len(values) != 205 || values[0].Count != 1000 || values[204] != (snapshot.Value{Name: "last", Count: 1204}) {
				t.Errorf("the counters are %v, with error %v", values, err)
			}
		})
	}
}
