package verbs

import (
	"runtime"
	"sync/atomic"
)

// Counts say what a provider holds and has done.
type Counts struct {
	Objects         int64 // alive now, of every kind
	RegisteredBytes int64 // now
	Registrations   int64
	Calls           int64 // for System, all cgo calls of the process
	Events          int64 // of completion queues
	SendRequests    int64
	RecvRequests    int64
	SentBytes       int64 // by OpSend
	WrittenBytes    int64 // by OpWrite
	ReadBytes       int64 // by OpRead
}

// Like the libraries that they watch, the counters belong to the process.
var counters struct {
	objects, registeredBytes, registrations atomic.Int64
	events, sendRequests, recvRequests      atomic.Int64
	sentBytes, writtenBytes, readBytes      atomic.Int64
}

// SystemCounts returns the Counts of System.
func SystemCounts() Counts {
	return Counts{
		Objects:         counters.objects.Load(),
		RegisteredBytes: counters.registeredBytes.Load(),
		Registrations:   counters.registrations.Load(),
		Calls:           runtime.NumCgoCall(),
		Events:          counters.events.Load(),
		SendRequests:    counters.sendRequests.Load(),
		RecvRequests:    counters.recvRequests.Load(),
		SentBytes:       counters.sentBytes.Load(),
		WrittenBytes:    counters.writtenBytes.Load(),
		ReadBytes:       counters.readBytes.Load(),
	}
}
