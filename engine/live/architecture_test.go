package live

import (
	"errors"
	"strings"
	"testing"

	"gcview/engine/cruby"
	"gcview/engine/proc/arch"
	"gcview/engine/rubytest"
)

func TestEmulatedRubyIsRefused(t *testing.T) {
	t.Parallel()
	ruby := mustSucceed(cruby.Identify(startFixture(t, rubytest.RequireNewest(t)).attach().ruby.Process))(t)
	if ruby.Architecture = arch.ARM64; arch.Host == arch.ARM64 {
		ruby.Architecture = arch.AMD64
	}
	if err := ruby.LocateObjspace(); !errors.Is(err, cruby.ErrUnsupported) || !strings.Contains(err.Error(), "emulated on "+arch.Host.Name) {
		t.Errorf("got %v, expected ErrUnsupported for an emulated Ruby", err)
	}
}
