// Package admin serves the Unix socket through which xioctl inspects a running program.
//
// Only the user that runs the program can open the socket. It shows states, counters,
// addresses and errors, never payloads or secrets, and can change the log level.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/xio"
)

const (
	maxRequest  = 4 << 10
	maxClients  = 16
	clientLimit = 30 * time.Second
	// The age of a pool's oldest buffer is as precise as its Stats are frequent.
	poolPeriod = time.Second
)

// Config says what a Server shows. The endpoint of each messenger is included.
type Config struct {
	Endpoints  []*xio.Endpoint
	Messengers []*messenger.Messenger
}

// A Server answers on an admin socket until it is closed.
type Server struct {
	cfg     Config
	socket  *socket
	stop    context.CancelFunc
	running sync.WaitGroup
	close   func() error
}

// Listen serves cfg at path. It replaces a socket that a dead process left there, and nothing else.
func Listen(path string, cfg Config) (*Server, error) {
	if slices.Contains(cfg.Endpoints, nil) || slices.Contains(cfg.Messengers, nil) {
		return nil, errors.New("admin: Config has a nil endpoint or messenger")
	}
	cfg = Config{inspect.Endpoints(cfg.Endpoints, cfg.Messengers), slices.Clone(cfg.Messengers)}
	socket, err := listen(path)
	if err != nil {
		return nil, fmt.Errorf("admin: listen on %s: %w", path, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{cfg: cfg, socket: socket, stop: stop, close: sync.OnceValue(socket.close)}
	s.running.Go(func() { s.accept(ctx) })
	s.running.Go(func() { s.watchPools(ctx) })
	return s, nil
}

// Close drops every client and removes the socket. A log level that was changed stays so.
func (s *Server) Close() error {
	s.stop()
	err := s.close()
	s.running.Wait()
	s.socket.dropSpares(spareDescriptors)
	return err
}

func (s *Server) accept(ctx context.Context) {
	clients := make(chan struct{}, maxClients)
	for ctx.Err() == nil {
		conn, err := s.socket.accept()
		if err != nil {
			continue
		}
		clients <- struct{}{}
		s.running.Go(func() {
			s.serve(ctx, conn)
			s.socket.keepSpares() // before anybody else takes the client's descriptor
			<-clients
		})
	}
}

func (s *Server) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, clientLimit)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = json.NewEncoder(conn).Encode(s.respond(conn)) // the client has gone
}

func (s *Server) respond(from io.Reader) *inspect.Response {
	var request inspect.Request
	err := json.NewDecoder(io.LimitReader(from, maxRequest)).Decode(&request)
	response := &inspect.Response{Version: inspect.Version, Time: time.Now(), PID: os.Getpid()}
	switch {
	case err != nil:
		err = fmt.Errorf("want a JSON request of at most %d bytes: %w", maxRequest, err)
	case request.Version != inspect.Version:
		err = fmt.Errorf("the process speaks version %d of the admin protocol, not %d", inspect.Version, request.Version)
	case request.Command == inspect.CommandStatus:
		s.status(response, s.aliases(request.Peer))
	case request.Command == inspect.CommandEvents:
		response.Events = s.events(s.aliases(request.Peer))
	case request.Command == inspect.CommandLog:
		err = s.setLevel(request.Level, s.aliases(request.Peer))
	default:
		err = fmt.Errorf("unknown command %q", request.Command)
	}
	if err != nil {
		response.Error = err.Error()
	}
	return response
}

func (s *Server) watchPools(ctx context.Context) {
	ticker := time.NewTicker(poolPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			for _, e := range s.cfg.Endpoints {
				e.Pool().Stats()
			}
		case <-ctx.Done():
			return
		}
	}
}
