package wire

import (
	"strings"

	"github.com/hashicorp/go-msgpack/v2/codec"
)

// Link features.
const (
	// FeatureChecksums is always supported, and in use if either end requires it.
	FeatureChecksums uint64 = 1 << iota
	// FeatureSessions is the session protocol of version 1.
	FeatureSessions
	// FeatureEager lets the data of an announced message follow without a grant.
	FeatureEager
	// FeatureStreams lets a session carry byte streams.
	FeatureStreams
	// FeatureMetadata lets a request have FlagMetadata.
	FeatureMetadata
	// FeatureStripes lets a session spread data over further connections.
	FeatureStripes
)

// LinkSetup is the first frame in each direction. It always has a checksum, and keeps
// its form in every version.
type LinkSetup struct {
	Oldest      uint16 `codec:"oldest"`
	Newest      uint16 `codec:"newest"`
	Supported   uint64 `codec:"supported"`
	Required    uint64 `codec:"required"`
	Incarnation uint64 `codec:"incarnation"`
	Host        uint64 `codec:"host"`
	Link        uint64 `codec:"link"`
	MaxBody     uint32 `codec:"max_body"`
	TimeoutMS   uint32 `codec:"timeout_ms"`
}

// A Token names a session, and proves the right to resume it.
type Token [2]uint64

// Terms are what each end of a session states about itself.
type Terms struct {
	Features   uint64 `codec:"features"`
	Required   uint64 `codec:"required"`
	Window     uint32 `codec:"window"`
	MaxMessage uint32 `codec:"max_message"`
	Lossy      bool   `codec:"lossy"`
	Data       []byte `codec:"data"`
	// TrustedFabric lets a session that is set up over TLS move to RDMA or shared memory.
	TrustedFabric bool `codec:"trusted_fabric,omitempty"`
	// Streams is how many streams the other end may have opened at once.
	Streams uint32 `codec:"streams,omitempty"`
}

// Setup asks for a session. It replaces one with the same token and an older epoch, whose accept was lost.
type Setup struct {
	Session uint64 `codec:"session"`
	Token   Token  `codec:"token"`
	Epoch   uint64 `codec:"epoch"`
	Terms   Terms  `codec:"terms"`
}

// Accept grants a session. With Move, portals are better than the lead even on the same transport.
type Accept struct {
	Terms   Terms    `codec:"terms"`
	Portals []string `codec:"portals"`
	Move    bool     `codec:"move"`
}

// Position says how far one end has got. It is the payload of a welcome.
type Position struct {
	Received [2]uint64 `codec:"received"`
	Credit   [2]uint64 `codec:"credit"`
	Handled  uint64    `codec:"handled"`
	Records  uint64    `codec:"records,omitempty"` // of streams
}

// Hello binds a session to a new connection. A hello of an older epoch is stale.
type Hello struct {
	Token    Token    `codec:"token"`
	Epoch    uint64   `codec:"epoch"`
	Position Position `codec:"position"`
}

// Fin says that no request will follow number Last.
type Fin struct {
	Last   uint64 `codec:"last"`
	Reason string `codec:"reason"`
}

// A Code says why a connection or a link ends.
type Code uint8

// The codes. One that is not known counts as CodeFault.
const (
	CodeDone     Code = iota // only this connection ends, in good order
	CodeFault                // only this connection ends; resume on another
	CodeReset                // the session ends
	CodeReject               // the application refuses the session
	CodeRedirect             // set up the session at Addresses
	CodeUnknown              // there is no such session
	CodeFeatures
	CodeLimit
	CodeVersion
	CodeChecksum
	CodeProtocol
	CodeClosing // the listener or its endpoint is closing
)

// Farewell is the payload of a detach and of a link close.
type Farewell struct {
	Code      Code     `codec:"code"`
	Reason    string   `codec:"reason,omitempty"`
	Status    int32    `codec:"status,omitempty"`
	Data      []byte   `codec:"data,omitempty"`
	Addresses []string `codec:"addresses,omitempty"`
}

// Limits that keep every control frame within MaxHead.
const (
	MaxText      = 1 << 10
	MaxAddresses = 16
	MaxAddress   = 300
)

// Text cuts s to what a control frame carries.
func Text(s string) string { return strings.ToValidUTF8(s[:min(len(s), MaxText)], "") }

// The frame's size cap and the concrete types bound what decoding allocates.
var msgpack = func() *codec.MsgpackHandle {
	h := &codec.MsgpackHandle{WriteExt: true}
	h.MaxDepth = 8
	h.MaxInitLen = 512 // the most elements that a mere claim of a length allocates
	return h
}()

// Marshal encodes one of this file's structs.
func Marshal(v any) (p []byte) {
	codec.NewEncoderBytes(&p, msgpack).MustEncode(v)
	return p
}

// Decode decodes a control frame's payload into one of this file's structs. The result shares no memory with f.
func (f Frame) Decode(v any) error {
	if err := codec.NewDecoderBytes(f.Payload(), msgpack).Decode(v); err != nil {
		return Violation("%s frame: %.200v", f.Type(), err)
	}
	return nil
}
