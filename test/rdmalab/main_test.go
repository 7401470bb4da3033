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
	"github.com/goxio/goxio/test/conformance"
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
	listenersLastWordsArrive,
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
	closesWithEventsPending,
	portDownFailsHandles,
	listenerSurvivesDeviceRemoval,
	deadPathEndsRevocation,
	tracesSetup,

	// Through package xio.
	everyAcceptFails,
	cableLosesEverythingAndHeals,
	cableStaysDeadPastTheResumeWindow,
	adaptersAreRemovedUnderLoad,
	portGoesDownUnderLoad,
	cancelledCallLeavesItsBufferAlone,
	remoteMemoryIsOneSided,
	usersOwnMemoryIsOneSided,
	revokeOutlastsAWriteInAPartition,
	tcpUpgradesToRDMAUnderLoad,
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

// openDevices has librdmacm open every device, for good, which must not look like a leak later.
func openDevices(t *testing.T) {
	manager, err := verbs.System().Open(func(verbs.Event) {})
	check(t, err)
	check(t, manager.Close())
}

func TestGuest(t *testing.T) {
	RequireGuest(t)
	openDevices(t)
	for _, s := range slices.Concat(solitary, scenarios) {
		t.Run(s.name(), func(t *testing.T) { s(t, Guest(t)) })
	}
}

func TestMain(m *testing.M) {
	conformance.Child()
	playChild()
	goleak.VerifyTestMain(m)
}
