package messenger_test

import (
	"testing"

	"github.com/goxio/goxio/test/rdmalab"
)

// TestGuest runs the tests that take their transport from the lab on Soft-RoCE.
func TestGuest(t *testing.T) {
	rdmalab.RequireGuest(t)
	usual := labTransports
	labTransports, rdmaHost = []string{"rdma"}, "192.0.2.1"
	defer func() { labTransports, rdmaHost = usual, "" }()

	t.Run("header and footer", TestCallCarriesHeaderPartsAndFooter)
	t.Run("answers", TestAnswersComeInAnyOrderByReplyOrByTid)
	t.Run("alignment", TestDataIsAlignedOnRequest)
	t.Run("flood", TestTwentyFloodingClientsAreHeldAtTheThrottle)
	t.Run("larger than the throttle", TestMessageLargerThanThrottleIsAdmittedAlone)
	t.Run("replies past the throttle", TestRepliesAndHeartbeatsFlowWhileThrottlesAreFull)
	t.Run("crossed dials", TestCrossedDialsEndInOneSession)
	t.Run("refusal", TestLossyClientIsRefusedOnce)
	t.Run("restart", TestClientStartsFirstAndServerRestarts)
	t.Run("mark down", TestMarkDownFreesBuffersWakesSendersAndGivesEachOutcome)
	t.Run("shutdown", TestShutdownDrainsCallsAndIsForcedByItsContext)
	t.Run("stress", TestStress)
	t.Run("one direction", func(t *testing.T) { onTransport(t, "rdma", oneCanDial) })
	t.Run("portal", func(t *testing.T) {
		onTransport(t, "tcp", func(t *testing.T, l *lab) { followConnect(t, l, "rdma") })
	})
}
