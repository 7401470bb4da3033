// Package verbs is a narrow, batch-level interface to RDMA verbs and the connection manager.
package verbs

import "errors"

// ErrUnavailable is matched by every error that says that RDMA cannot be used here at all.
var ErrUnavailable = errors.New("RDMA is unavailable")

// A Provider is a source of RDMA devices.
type Provider interface{}
