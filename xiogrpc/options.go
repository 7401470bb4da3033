package xiogrpc

import (
	"context"
	"reflect"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

type repeatable struct{ grpc.EmptyCallOption }

// Repeatable says that a unary call does no harm if it runs twice. It then goes on to another
// server when its outcome is unknown, and may be hedged; see xio.Client.CallWith.
func Repeatable() grpc.CallOption { return repeatable{} }

// apply takes the options that act before a call. report has the others.
func (c *clientCall) apply(ctx context.Context) (err error) {
	var forced bool
	for _, option := range c.options {
		switch o := option.(type) {
		case grpc.StaticMethodCallOption, grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
		case grpc.MaxRetryRPCBufferSizeCallOption: // a stream keeps nothing for a retry
		case repeatable:
			c.repeatable = true
		case grpc.FailFastCallOption:
			c.failFast = o.FailFast
		case grpc.MaxRecvMsgSizeCallOption:
			c.maxRecv = o.MaxRecvMsgSize
		case grpc.MaxSendMsgSizeCallOption:
			c.maxSend = o.MaxSendMsgSize
		case grpc.ContentSubtypeCallOption:
			c.opening.codec = o.ContentSubtype
		case grpc.ForceCodecCallOption:
			c.codec, forced = codec{v1: o.Codec}, true
		case grpc.ForceCodecV2CallOption:
			c.codec, forced = codec{v2: o.CodecV2}, true
		case grpc.AuthorityOverrideCallOption:
			c.metadata().Set(":authority", o.Authority)
		case grpc.PerRPCCredsCallOption:
			c.credentials = o.Creds
		case grpc.CompressorCallOption:
			if o.CompressorType != "" && o.CompressorType != encoding.Identity {
				return status.Error(codes.Unimplemented, "xiogrpc: there is no compression")
			}
		default:
			if !forInterceptors(option) {
				return status.Errorf(codes.Unimplemented, "xiogrpc: the call option %T is not supported", option)
			}
		}
	}
	switch named := c.opening.codec != ""; {
	case named && !forced:
		c.codec, err = findCodec(c.opening.codec)
	case !named && forced && c.codec.v1 != nil:
		c.opening.codec = strings.ToLower(c.codec.v1.Name())
	case !named && forced:
		c.opening.codec = strings.ToLower(c.codec.v2.Name())
	}
	if err == nil && c.credentials != nil {
		err = c.authorize(ctx)
	}
	return err
}

// forInterceptors reports whether an option says, in gRPC's way, that it asks nothing of the connection.
func forInterceptors(option grpc.CallOption) bool {
	t, empty := reflect.TypeOf(option), reflect.TypeFor[grpc.EmptyCallOption]()
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.Kind() != reflect.Struct {
		return false
	}
	field, _ := t.FieldByName(empty.Name())
	return t == empty || field.Anonymous && field.Type == empty
}

func (c *clientCall) authorize(ctx context.Context) error {
	info := credentials.CommonAuthInfo{SecurityLevel: credentials.NoSecurity}
	if c.client.encrypted {
		info.SecurityLevel = credentials.PrivacyAndIntegrity
	} else if c.credentials.RequireTransportSecurity() {
		return status.Error(codes.Unauthenticated, "xiogrpc: these credentials need tls:// to every server, without TrustedFabric")
	}
	ctx = credentials.NewContextWithRequestInfo(ctx, credentials.RequestInfo{Method: c.method, AuthInfo: authInfo{info}})
	service := c.method[:max(strings.LastIndexByte(c.method, '/'), 0)]
	pairs, err := c.credentials.GetRequestMetadata(ctx, "https://"+c.client.authority+service)
	if _, ok := status.FromError(err); !ok {
		return status.Errorf(codes.Unauthenticated, "xiogrpc: the call's credentials: %v", err)
	}
	for key, value := range pairs {
		c.metadata().Append(key, value)
	}
	return err
}

func (c *clientCall) metadata() metadata.MD {
	if c.opening.md == nil {
		c.opening.md = metadata.MD{}
	}
	return c.opening.md
}

// report serves the options that ask about a call that has ended.
func (c *clientCall) report(header, trailer metadata.MD, err error) {
	for _, option := range c.options {
		switch o := option.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = header
		case grpc.TrailerCallOption:
			*o.TrailerAddr = trailer
		case grpc.PeerCallOption:
			if c.session != nil {
				*o.PeerAddr = c.client.conns.get(c.session).peer
			}
		}
	}
	for _, option := range c.options {
		if o, ok := option.(grpc.OnFinishCallOption); ok {
			o.OnFinish(err)
		}
	}
}
