package xiogrpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
)

// ServerConfig configures a Server. The zero value has gRPC's defaults.
type ServerConfig struct {
	// MaxRecvMsgSize and MaxSendMsgSize bound one message (4 MiB, 2 GiB).
	MaxRecvMsgSize, MaxSendMsgSize int
	// The first interceptor is the outermost.
	UnaryInterceptors  []grpc.UnaryServerInterceptor
	StreamInterceptors []grpc.StreamServerInterceptor
	StatsHandlers      []stats.Handler
}

// A Server takes the place of a *grpc.Server. An xio.Endpoint listens for it, and stops it.
type Server struct {
	maxRecv, maxSend int
	codec            codec
	conns            conns
	unary            grpc.UnaryServerInterceptor // nil if there is none
	stream           grpc.StreamServerInterceptor

	mu       sync.Mutex // for registering; calls take no lock
	services map[string]grpc.ServiceInfo
	methods  atomic.Pointer[map[string]*method] // by full name
}

type method struct {
	grpc.StreamServerInfo
	service any
	unary   grpc.MethodHandler // or else:
	stream  grpc.StreamHandler
}

var _ grpc.ServiceRegistrar = (*Server)(nil)

// NewServer returns a server without services.
func NewServer(cfg ServerConfig) *Server {
	s := &Server{
		maxRecv: cmp.Or(cfg.MaxRecvMsgSize, defaultMaxRecv), maxSend: cmp.Or(cfg.MaxSendMsgSize, defaultMaxSend),
		conns: conns{handlers: slices.Clone(cfg.StatsHandlers)}, services: map[string]grpc.ServiceInfo{},
	}
	s.codec, _ = findCodec("") // importing it registers it
	s.methods.Store(&map[string]*method{})
	for _, outer := range slices.Backward(cfg.UnaryInterceptors) {
		inner := s.unary
		if s.unary = outer; inner != nil {
			s.unary = func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				return outer(ctx, request, info, func(ctx context.Context, request any) (any, error) { return inner(ctx, request, info, handler) })
			}
		}
	}
	s.stream = func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return handler(service, stream)
	}
	for _, outer := range slices.Backward(cfg.StreamInterceptors) {
		inner := s.stream
		s.stream = func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return outer(service, stream, info, func(service any, stream grpc.ServerStream) error { return inner(service, stream, info, handler) })
		}
	}
	return s
}

// RegisterService adds a service, at any time. It panics if the server has one of that name,
// or if service is of the wrong type.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, service any) {
	if service != nil && desc.HandlerType != nil {
		if want := reflect.TypeOf(desc.HandlerType).Elem(); !reflect.TypeOf(service).Implements(want) {
			panic(fmt.Sprintf("xiogrpc: %T does not implement %v", service, want))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.services[desc.ServiceName]; taken {
		panic(fmt.Sprintf("xiogrpc: the service %s is registered twice", desc.ServiceName))
	}
	methods, info := maps.Clone(*s.methods.Load()), grpc.ServiceInfo{Metadata: desc.Metadata}
	add := func(name string, m *method) {
		m.FullMethod, m.service = "/"+desc.ServiceName+"/"+name, service
		methods[m.FullMethod] = m
		info.Methods = append(info.Methods, grpc.MethodInfo{Name: name, IsClientStream: m.IsClientStream, IsServerStream: m.IsServerStream})
	}
	for _, d := range desc.Methods {
		add(d.MethodName, &method{unary: d.Handler})
	}
	for _, d := range desc.Streams {
		add(d.StreamName, &method{stream: d.Handler, StreamServerInfo: grpc.StreamServerInfo{IsClientStream: d.ClientStreams, IsServerStream: d.ServerStreams}})
	}
	s.services[desc.ServiceName] = info
	s.methods.Store(&methods)
}

// GetServiceInfo returns the services by name, as gRPC's reflection service needs.
func (s *Server) GetServiceInfo() map[string]grpc.ServiceInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.services)
}

// Handler returns the handler to listen with. It has Message and Stream; the rest is the caller's to set.
func (s *Server) Handler() xio.Handler {
	return xio.Handler{Message: s.serveCall, Stream: s.serveStream}
}

// find returns a method that fails if there is none, so that stats handlers see the call.
func (s *Server) find(name []byte) *method {
	if m := (*s.methods.Load())[string(name)]; m != nil {
		return m
	}
	err := status.Errorf(codes.Unimplemented, "xiogrpc: unknown method %.200q", name)
	return &method{StreamServerInfo: grpc.StreamServerInfo{FullMethod: string(name)}, unary: failing(err)}
}

func failing(err error) grpc.MethodHandler {
	return func(any, context.Context, func(any) error, grpc.UnaryServerInterceptor) (any, error) { return nil, err }
}
