package rdmalab

import (
	"os"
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

// These run unchanged on each profile of the model and in each guest that they suit.
var scenarios = []scenario{
	streamsBothWays,
	closeDeliversWrittenBytes,
	listenersLastWordsArrive,
	slowReaderStopsWriterWithoutRNR,
	placesPayloads,
	placesBothWaysAtOnce,
	closeDeliversPlacedPieces,
	accessesOneSidedly,
	loneWriteIsReleased,
	keysReachNoOtherPeersMemory,
	piecesReachOnlyTheirGrant,
	parkedRoundTripTakesTwoEvents,
	silentPeerHoldsUpNobody,
	bytesOutliveARefusedPost,
	firstSetupIsStillSpoken,
	onlyOneEndHasWindows,
	closeRacesWithSideConnections,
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
	largeCallsCopyNothing,
	refusedSideConnectionsLeaveTheStream,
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
	twoAdaptersShareTheLoad,
	stripesCableLosesEverything,
}

// suits reports whether s is about something that the profile's devices have.
func (s scenario) suits(p verbstest.Profile) bool {
	switch s.name() {
	case scenario(deadPathEndsRevocation).name(), scenario(onlyOneEndHasWindows).name():
		return p.MaxBind > 0
	case scenario(stripesCableLosesEverything).name(): // slow in a guest, and Soft-iWARP's sockets bypass the cable
		return !InGuest() || !p.IWARP && os.Getenv(conformance.SoakVar) != ""
	case scenario(revokeOutlastsAWriteInAPartition).name(): // for the same reason, no write waits there
		return !InGuest() || !p.IWARP
	case scenario(silentPeerHoldsUpNobody).name():
		return p.IWARP
	case scenario(cableLosesEverythingAndHeals).name(), scenario(cableStaysDeadPastTheResumeWindow).name():
		return p.Vendor != verbs.VendorSoftIWARP // TCP takes many minutes to give up
	}
	return true
}

// These count the goroutines or descriptors of the process, and so run alone.
var solitary = []scenario{
	keepsTheContract,
}

func onProfiles(t *testing.T, s scenario) {
	for _, profile := range verbstest.Profiles {
		if !s.suits(profile) {
			continue
		}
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

// These move memory beside the stream.
var memoryScenarios = []scenario{placesPayloads, placesBothWaysAtOnce, closeDeliversPlacedPieces, accessesOneSidedly, keysReachNoOtherPeersMemory}

// The paths for the guests' devices are otherwise taken only there, without the race detector.
func TestModelOfSoftwareDevices(t *testing.T) {
	t.Parallel()
	for _, profile := range []verbstest.Profile{verbstest.SoftRoCE, verbstest.SoftIWARP} {
		for _, s := range slices.Concat(memoryScenarios, []scenario{streamsBothWays, killedPeersLeaveTinyPoolWhole, stalledPeersCannotUseUpPinnedMemory}) {
			t.Run(s.name()+"/"+profile.Name, func(t *testing.T) { s(t, Model(t, verbstest.Config{Profile: profile})) })
		}
	}
}

// No adapter is this small, but one that is shared among virtual machines may be.
func TestSmallestLimits(t *testing.T) {
	t.Parallel()
	profile := verbstest.IRDMA
	profile.QueueDepth, profile.CQEntries, profile.Inline, profile.MaxMessage = 16, 128, 0, 64<<10
	profile.MaxInitiatorDepth, profile.MaxResponderResources = 1, 1
	for _, s := range append([]scenario{streamsBothWays}, memoryScenarios...) {
		t.Run(s.name(), func(t *testing.T) { s(t, Model(t, verbstest.Config{Profile: profile})) })
	}
}

// This is how Intel's and Broadcom's adapters work on RoCE.
func TestGuestWithoutWindows(t *testing.T) {
	if !Guest(t).Windows {
		t.Skip("TestGuest has none either")
	}
	for _, s := range memoryScenarios {
		t.Run(s.name(), func(t *testing.T) { s(t, Guest(t).withoutWindows()) })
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
	chosen := slices.Concat(solitary, scenarios)
	if testing.Short() {
		chosen = slices.Concat(memoryScenarios, []scenario{streamsBothWays, closeDeliversWrittenBytes, twoDevicesBehindOneListener,
			silentPeerHoldsUpNobody, listenerSurvivesDeviceRemoval, largeCallsCopyNothing, remoteMemoryIsOneSided})
	}
	for _, s := range chosen {
		if s.suits(guestProfile()) {
			t.Run(s.name(), func(t *testing.T) { s(t, Guest(t)) })
		}
	}
}

func TestMain(m *testing.M) {
	conformance.Child()
	playChild()
	goleak.VerifyTestMain(m)
}
