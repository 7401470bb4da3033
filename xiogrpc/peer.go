package xiogrpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"strings"
	"sync"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"

	"github.com/goxio/goxio/xio"
)

type sessionKey struct{}

// Session returns the session of the call that a handler's context belongs to, or nil. Its Peer
// has the identity that an xio.Authenticator found.
func Session(ctx context.Context) *xio.Session {
	s, _ := ctx.Value(sessionKey{}).(*xio.Session)
	return s
}

// A conn is what all calls on one session share.
type conn struct {
	once sync.Once
	peer peer.Peer
	ctx  context.Context // has only values
}

// conns makes each at its first use, and so leaves a session's events and value to the application.
type conns struct {
	handlers  []stats.Handler
	client    bool
	bySession sync.Map
}

func (cs *conns) get(s *xio.Session) *conn {
	found, ok := cs.bySession.Load(s)
	if !ok {
		found, _ = cs.bySession.LoadOrStore(s, new(conn))
	}
	c := found.(*conn)
	c.once.Do(func() { cs.begin(c, s) })
	return c
}

func (cs *conns) begin(c *conn, s *xio.Session) {
	now := s.Snapshot()
	c.peer = peer.Peer{Addr: addrOf(now.Remote), LocalAddr: addrOf(now.Local), AuthInfo: authOf(s.Peer())}
	ctx := peer.NewContext(context.WithValue(context.Background(), sessionKey{}, s), &c.peer)
	ctx = metadata.NewIncomingContext(ctx, metadata.Pairs(contentType, grpcType))
	for _, h := range cs.handlers {
		ctx = h.TagConn(ctx, &stats.ConnTagInfo{RemoteAddr: c.peer.Addr, LocalAddr: c.peer.LocalAddr})
	}
	for _, h := range cs.handlers {
		h.HandleConn(ctx, &stats.ConnBegin{Client: cs.client})
	}
	c.ctx = ctx
	go func() {
		<-s.Done()
		cs.bySession.Delete(s)
		for _, h := range cs.handlers {
			h.HandleConn(ctx, &stats.ConnEnd{Client: cs.client})
		}
	}()
}

const contentType, grpcType = "content-type", "application/grpc"

type addr struct{ scheme, rest string }

func (a addr) Network() string { return a.scheme }
func (a addr) String() string  { return a.rest }

// addrOf returns a *net.TCPAddr where gRPC would, since interceptors look for one.
func addrOf(uri string) net.Addr {
	scheme, rest, _ := strings.Cut(uri, "://")
	if ip, err := netip.ParseAddrPort(rest); err == nil && (scheme == "tcp" || scheme == "tls") {
		return net.TCPAddrFromAddrPort(ip)
	}
	return addr{scheme, rest}
}

type authInfo struct{ credentials.CommonAuthInfo }

func (authInfo) AuthType() string { return "xio" }

func authOf(p xio.Peer) credentials.AuthInfo {
	common := credentials.CommonAuthInfo{SecurityLevel: credentials.NoSecurity}
	if p.Encrypted {
		common.SecurityLevel = credentials.PrivacyAndIntegrity
	} else if len(p.Certificates) == 0 {
		return authInfo{common}
	}
	state := tls.ConnectionState{Version: tls.VersionTLS13, HandshakeComplete: true, PeerCertificates: p.Certificates}
	if len(p.Certificates) > 0 {
		state.VerifiedChains = [][]*x509.Certificate{p.Certificates}
	}
	return credentials.TLSInfo{State: state, CommonAuthInfo: common}
}
