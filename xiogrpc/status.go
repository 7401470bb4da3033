package xiogrpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
)

// A failure is a status that arose at the client's end. Its cause says whether the call was sent.
type failure struct {
	status *status.Status
	cause  error
}

func (f *failure) Error() string              { return f.status.String() }
func (f *failure) GRPCStatus() *status.Status { return f.status }
func (f *failure) Unwrap() error              { return f.cause }

// notSent and unknown take an error that has a status.
func notSent(err error) error { return &failure{status.Convert(err), xio.ErrNotSent} }
func unknown(err error) error { return &failure{status.Convert(err), xio.ErrOutcomeUnknown} }

// transportFailure gives an error of package xio its status.
func transportFailure(ctx context.Context, err error) error {
	code := codes.Unavailable
	_, remote := errors.AsType[*xio.RemoteError](err)
	switch ended := contextError(ctx); {
	case ended != nil:
		code = status.FromContextError(ended).Code()
	case remote:
		code = codes.Internal
	case errors.Is(err, xio.ErrTooLarge):
		code = codes.ResourceExhausted
	}
	st := status.New(code, err.Error())
	if !errors.Is(err, xio.ErrNotSent) && !errors.Is(err, xio.ErrOutcomeUnknown) {
		err = fmt.Errorf("%w: %w", xio.ErrOutcomeUnknown, err)
	}
	return &failure{st, err}
}

// contextError does not wait for ctx's timer, which the server's can beat.
func contextError(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// statusOf returns the status that a handler's error stands for, or nil for OK.
func statusOf(err error) *status.Status {
	if err == nil {
		return nil
	}
	st, ok := status.FromError(err)
	if !ok {
		return status.FromContextError(err)
	}
	if st.Code() == codes.OK {
		return status.New(codes.Unknown, err.Error())
	}
	return st
}

func tooLarge(what string, size int64, limit int) error {
	return status.Errorf(codes.ResourceExhausted, "xiogrpc: the message %s has %d bytes, and the limit is %d", what, size, limit)
}

var (
	errLargeBlock = status.Errorf(codes.ResourceExhausted, "xiogrpc: metadata and status exceed %d bytes", maxBlock)
	errMalformed  = status.Errorf(codes.Internal, "xiogrpc: the peer sent %v", errBadBlock)
)
