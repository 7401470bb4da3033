// Package xio moves messages between processes over TCP, shared memory and RDMA, through
// one API, and loses none when a link fails.
//
// An [Endpoint] listens and dials. Each dial makes a [Session], on which both ends can
// make calls and send one-way messages. A session moves to the fastest transport that both
// ends have, and resumes by itself after a fault: every message is handled once.
//
// # Outcomes
//
// Every operation ends exactly once. Only a reply, a receipt or [Session.Flush] says that
// the peer's handler has finished. A failure matches either [ErrNotSent], which is safe to
// retry, or [ErrOutcomeUnknown]; and it also matches its cause.
//
// # Memory
//
// A plain slice is the caller's again when the method that took it returns. A pool buffer
// is sent without a copy, and must not change while the library holds a reference. A
// received message is valid until its handler returns, unless retained; a reply from
// [Session.Call], until released.
//
// Every method is safe from any goroutine.
package xio
