package rdmalab

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
)

type scenario func(*testing.T, *Lab)

func (s scenario) name() string {
	full := runtime.FuncForPC(reflect.ValueOf(s).Pointer()).Name()
	return full[strings.LastIndex(full, ".")+1:]
}

// These run unchanged on each profile of the model and on Soft-RoCE.
var scenarios = []scenario{
	streamsBothWays,
	closeDeliversWrittenBytes,
	slowReaderStopsWriterWithoutRNR,
	placesPayloads,
	accessesOneSidedly,
	loneWriteIsReleased,
	keysReachNoOtherPeersMemory,
	killedPeersLeaveTinyPoolWhole,
	stalledPeersCannotUseUpPinnedMemory,
	manyConnections,
	churnKeepsCountsFlat,
	twoDevicesBehindOneListener,
	setupErrorsNameTheirCause,
	failedAcceptTellsDialler,
	portDownFailsHandles,
	listenerSurvivesDeviceRemoval,
	deadPathEndsRevocation,
	tracesSetup,
}

// These count the goroutines or descriptors of the process, and so run alone.
var solitary = []scenario{
	keepsTheContract,
}

func onProfiles(t *testing.T, s scenario) {
	for _, profile := range verbstest.Profiles {
		t.Run(profile.Name, func(t *testing.T) {
			t.Parallel()
			s(t, Model(t, verbstest.Config{Profile: profile}))
		})
	}
}

func TestModel(t *testing.T) {
	for _, s := range solitary {
		for _, profile := range verbstest.Profiles {
			t.Run(s.name()+"/"+profile.Name, func(t *testing.T) { s(t, Model(t, verbstest.Config{Profile: profile})) })
		}
	}
	for _, s := range scenarios {
		t.Run(s.name(), func(t *testing.T) {
			t.Parallel()
			onProfiles(t, s)
		})
	}
}

// The path for such devices is otherwise taken only in the guest, without the race detector.
func TestLooseWindows(t *testing.T) {
	t.Parallel()
	for _, s := range []scenario{placesPayloads, keysReachNoOtherPeersMemory, stalledPeersCannotUseUpPinnedMemory} {
		t.Run(s.name(), func(t *testing.T) { s(t, Model(t, verbstest.Config{Profile: verbstest.SoftRoCE})) })
	}
}

func TestGuest(t *testing.T) {
	RequireGuest(t)
	// librdmacm keeps each device open from its first use, which must not look like a leak.
	must(verbs.System().Open(func(verbs.Event) {})).Close()
	for _, s := range slices.Concat(solitary, scenarios) {
		t.Run(s.name(), func(t *testing.T) { s(t, Guest(t)) })
	}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
