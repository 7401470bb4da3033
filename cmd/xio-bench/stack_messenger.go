package main

import (
	"context"
	"errors"

	"github.com/goxio/goxio/xio"
)

var errNoMessenger = errors.New("this build has no messenger")

func dialMessenger(context.Context, *xio.Endpoint, route) (channel, error) {
	return nil, errNoMessenger
}

func (*server) listenMessenger(context.Context, *xio.Endpoint, mode, []string) ([]string, func(context.Context) error, error) {
	return nil, nil, errNoMessenger
}
