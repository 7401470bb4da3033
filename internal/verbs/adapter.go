package verbs

// An Adapter is a Device that was opened by name. Its QPs do without the connection manager:
// their owners tell each other their Ends in some other way. iWARP has no such QPs.
type Adapter interface {
	Device
	// GID returns an entry of a port's table, which is zero if it is not in use.
	GID(port, index uint8) (GID, error)
	// CreateQP returns a QP that takes receives at once.
	CreateQP(port uint8, cfg QPConfig) (DirectQP, error)
}

// A GID is a port's address. On RoCE it is an IPv6 address, or a mapped IPv4 one.
type GID [16]byte

// A DirectQP is a QP of an Adapter. Its peer can neither READ nor WRITE.
type DirectQP interface {
	QP
	// Connect makes the QP ready to receive and to send.
	Connect(Path) error
}

// An End is what a QP's peer must know of it.
type End struct {
	LID uint16
	GID GID
	QP  uint32
	PSN uint32 // the sequence number of its first packet; 24 bits, like QP
}

// A Path is the way from a DirectQP to its peer.
type Path struct {
	Peer                       End
	PSN                        uint32 // ours
	GIDIndex                   uint8  // of our own address
	MTU                        int    // a power of two from 256 to 4096
	ServiceLevel, TrafficClass uint8
	AckTimeout                 uint8 // as for ID.SetAckTimeout
	RNRTimer                   uint8 // as for QP.SetRNRTimer
	Retries, RNRRetries        uint8 // of our own sends; 0 to 7
}
