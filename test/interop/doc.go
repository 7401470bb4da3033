// Package interop holds the tests that run the messenger against real Ceph daemons
// and tools. The tests use the Ceph that is on PATH, and are
// skipped without one; scripts/interop runs them against newer releases.
package interop
