package driver

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAThreadChangesItsCoreAndKeepsItsAffinity(t *testing.T) {
	runtime.LockOSThread() // the thread ends with the test
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		t.Fatal(err)
	}
	one.Set(currentCore())
	for _, allowed := range []unix.CPUSet{all, one} {
		if err := unix.SchedSetaffinity(0, &allowed); err != nil {
			t.Fatal(err)
		}
		const tries = 20
		moves := 0
		for range tries {
			before := currentCore()
			if changeCore(); currentCore() != before {
				moves++
			}
		}
		// The kernel may move a thread too, but not that often.
		if want := allowed.Count() > 1 && !filtered(); moves > tries/2 != want {
			t.Errorf("with %d cores, it moved in %d of %d tries", allowed.Count(), moves, tries)
		}
		var after unix.CPUSet
		if err := unix.SchedGetaffinity(0, &after); err != nil || after != allowed {
			t.Errorf("it may now use %d cores of %d: %v", after.Count(), allowed.Count(), err)
		}
	}
}
