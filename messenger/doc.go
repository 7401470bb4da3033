// Package messenger carries typed messages between storage daemons, in the manner of
// Ceph's messenger, over xio sessions (TCP, shared memory, RDMA) and over Ceph's msgr2
// and msgr1 (TCP, or Ceph's RDMA stack).
//
// A [Messenger] has one name and any number of addresses. It keeps one [Conn] to each
// peer and dials as needed. A [Policy] for each type of peer says what a fault does and
// how much those peers may make the messenger hold. Messages arrive at a [Dispatcher].
//
// Every method is safe from any goroutine. A message that fails matches exactly one of
// [ErrNotSent] and [ErrOutcomeUnknown], and also its cause.
package messenger
