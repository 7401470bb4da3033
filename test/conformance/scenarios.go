package conformance

var scenarios = []func(*rig){
	// messages.go
	everySize, bothEndsSendInOrder, concurrentCallers, fragmentedStream, scatterGather, plainSlicesAreFreeOnReturn,
	retainedMessagesStayValid, forwardingToAnotherPeer, receiverChoosesTheLanding, alignedData, oversizedMessages,
	largestMessageFitsThePool, smallCallPassesALargeMessage, noAllocationPerMessage, fanOutSharesWrites,
	// calls.go
	lateRepliesInAnyOrder, callsOverlapUpToTheLimit, oneWayMessagesRunAlone, handlersThatFail,
	receiptsAndFlushWaitForTheHandler, fullQueuesPushBack, deadlinesReachTheHandler, cancellationReachesTheHandler,
	deadlinesHoldOnABusyLink, handlersMayBlockAndCallBack, everyHandOverOfTheLoop, throttleStopsSenders,
	// setup.go
	privateDataAndFeatures, authenticators, impostorGetsNoPrivateData, rejectWithAReason, redirects, moveToAPortal,
	portalsThatFail, cancelledDial, eventsComeInOrder,
	// closing.go
	closeDrainsCalls, simultaneousClose, closeSurvivesACut, closeIsBounded, abortTellsThePeer, gracefulShutdown,
	forcedShutdown, handlerClosesItsEndpoint, sessionsShareALink, delayedClose, limitsOnPeers,
	// resume.go
	cutsLoseNothing, corruptionIsReplayed, repliesAreReplayed, cancelledWhileDownIsNotSent,
	keepaliveNoticesSilence, retriesBackOff, resumeWindowExpires, forgottenSessionIsReset, failFast,
	lossySessionsEndAtAFault, restartIsNeverResumed, neverReachedIsReported, failoverAndReturn, failoverToAPortal,
	// watch.go
	watchFollowsASession, lateAndSlowWatchersLearnOfADeath, slowWatcherGetsANewSnapshot,
	slowEventCallbackReachesTheEnd,
	// field_stalls.go
	loneMessageCompletesPromptly, blackHoleWithAFullSendBuffer, wedgedDataPathIsNamed, floodWithTheSmallestWindow,
	floodWithTinyWrites, readingNeverWaitsForWriting, largerThanTheThrottle, nestedCallsPassAFullThrottle,
	oneStalledConsumerAmongMany, dialWithAnExhaustedPool, stallAtEveryStepOfSetup, stallInHello,
	// field_crashes.go
	sendCloseExit, peerKilledDuringFlush, peersDieMidSendWithATinyPool, staleHandlersMissTheNewSession,
	cancelledLandingKeepsItsCanary, cancelledRequestIsNotOverwritten, clientDiesAtEachBulkStage,
	killedClientsLeaveNothing, cancelledCallsWithLargeReplies, faultAtEveryHandshakeStep,
	clientStartsFirstAndTheServerRestarts, acceptRacesClose,
	// chaos.go
	outcomesAreTrueUnderChaos,
	// bad_input.go
	badGreetingToAListener, badGreetingToADialler, badFramesInASession, missingFeatures, addressInUse,
	silentDiallersLockNobodyOut,
}
