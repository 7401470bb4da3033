package conformance

var scenarios = []func(*rig){
	// messages.go
	everySize, bothEndsSendInOrder, concurrentCallers, fragmentedStream, scatterGather, plainSlicesAreFreeOnReturn,
	retainedMessagesStayValid, forwardingToAnotherPeer, receiverChoosesTheLanding, alignedData, oversizedMessages,
	noAllocationPerMessage,
}
