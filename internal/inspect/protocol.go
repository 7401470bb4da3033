// Package inspect is the protocol of the admin socket: one JSON request, one JSON response.
// Fields may be added within a version. Durations are nanoseconds, and ids are hex as in logs.
package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"
	"time"
)

// Version is in every request and response.
const Version = 1

// The commands.
const (
	CommandStatus = "status"
	CommandEvents = "events"
	CommandLog    = "log"
)

// DefaultLevel in a request gives the logger its own level back.
const DefaultLevel = "default"

// A Request is a command, for one peer or for all.
type Request struct {
	Version int    `json:"version"`
	Command string `json:"command"`
	Peer    string `json:"peer,omitempty"`
	Level   string `json:"level,omitempty"`
}

// A Response has an error, or what its command asks for.
type Response struct {
	Version    int         `json:"version"`
	Error      string      `json:"error,omitempty"`
	Time       time.Time   `json:"time"`
	PID        int         `json:"pid"`
	Endpoints  []Endpoint  `json:"endpoints,omitempty"`
	Messengers []Messenger `json:"messengers,omitempty"`
	// Problems say in words what is stuck or degraded, and why.
	Problems []string `json:"problems,omitempty"`
	Events   []Event  `json:"events,omitempty"`
}

// An Event is an entry of an endpoint's history.
type Event struct {
	Endpoint string            `json:"endpoint"`
	Number   uint64            `json:"number"`
	Time     time.Time         `json:"time"`
	Level    string            `json:"level"`
	Event    string            `json:"event"`
	Peer     string            `json:"peer,omitempty"`
	Fields   map[string]string `json:"fields,omitempty"`
}

// Ask sends one request to the admin socket at path.
func Ask(ctx context.Context, path string, request Request) (*Response, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; only the user that runs the process may use its admin socket", err)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w; is the process running, with its admin socket at this path?", err)
	case err != nil:
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request.Version = Version
	response := new(Response)
	if err = json.NewEncoder(conn).Encode(request); err == nil {
		err = json.NewDecoder(conn).Decode(response)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("%s does not answer: %w", path, context.Cause(ctx))
	case err != nil:
		return nil, fmt.Errorf("%s does not answer like an admin socket: %w", path, err)
	case response.Error != "":
		return nil, errors.New(response.Error)
	case response.Version != Version:
		return nil, fmt.Errorf("%s speaks version %d of the admin protocol, and this program %d", path, response.Version, Version)
	}
	return response, nil
}
