package live

import (
	"errors"
	"time"

	"gcview/engine/cruby/vm"
)

// errNoClassNames indicates that the interpreter's table of names cannot be located, as
// during boot.
var errNoClassNames = errors.New("class names are not readable")

// maxOpenDelay limits the backoff between attempts to open the VM.
const maxOpenDelay = time.Minute

// A lazyClassResolver opens its resolver in Refresh, so that the bitmaps of a booting
// Ruby can be compared before any name is needed.
type lazyClassResolver struct {
	*vm.ClassResolver
	ruby         *Ruby
	nextOpenTime time.Time
	openDelay    time.Duration
}

// Refresh must succeed before any other method of the resolver is called.
func (r *lazyClassResolver) Refresh() error {
	if r.ClassResolver == nil {
		if time.Now().Before(r.nextOpenTime) {
			return errNoClassNames
		}
		machine, err := r.ruby.OpenVM()
		if err != nil {
			r.openDelay = min(2*r.openDelay+retryInterval, maxOpenDelay)
			r.nextOpenTime = time.Now().Add(r.openDelay)
			return errors.Join(errNoClassNames, err)
		}
		r.ClassResolver = machine.NewClassResolver()
	}
	return r.ClassResolver.Refresh()
}

func (r *lazyClassResolver) expireBackoff() { r.nextOpenTime = time.Time{} }
