package rdmalab

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"go.uber.org/goleak"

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

func onProfiles(t *testing.T, s scenario) {
	for _, profile := range verbstest.Profiles {
		t.Run(profile.Name, func(t *testing.T) {
			t.Parallel()
			s(t, Model(t, verbstest.Config{Profile: profile}))
		})
	}
}

func TestModel(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name(), func(t *testing.T) {
			t.Parallel()
			onProfiles(t, s)
		})
	}
}

func TestGuest(t *testing.T) {
	RequireGuest(t)
	for _, s := range scenarios {
		t.Run(s.name(), func(t *testing.T) { s(t, Guest(t)) })
	}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
