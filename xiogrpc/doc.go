// Package xiogrpc runs gRPC's generated code on xio sessions, with no HTTP/2. Services get
// shared memory and RDMA, and calls that survive a broken link.
//
// A [Server] is a grpc.ServiceRegistrar, and a [Client] a grpc.ClientConnInterface. Both ends
// must use this package.
//
// A call's error has a gRPC status. Unless it came from the server, it also matches
// xio.ErrNotSent or xio.ErrOutcomeUnknown.
package xiogrpc
