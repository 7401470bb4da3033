package cephx

import "github.com/goxio/goxio/messenger/entity"

// A Demand says how much one end wants a protection. Each is one of the lists that
// Ceph's options can hold, and they are ordered from the weakest to the strictest.
type Demand uint8

// The comments give the list of methods, and the list of modes.
const (
	Never      Demand = iota + 1 // none; crc
	IfRequired                   // none cephx; crc secure
	IfPossible                   // cephx none; secure crc
	Always                       // cephx; secure
)

// Terms are what one end demands of a connection.
type Terms struct {
	Authentication, Encryption Demand
	// NoSignatures neither signs nor checks msgr1's messages, as cephx_sign_messages = false.
	NoSignatures bool
	// NoDataCRC takes what arrives without checking its CRCs, as ms_crc_data = false.
	NoDataCRC bool
	// Compression lists msgr2's methods with spaces between them, the preferred first: snappy,
	// zlib, zstd or lz4. It is offered only if the terms for an OSD have some. Frames under
	// CompressFrom bytes stay plain, and so do all in secure mode unless CompressSecure is set.
	Compression    string
	CompressFrom   int
	CompressSecure bool
	// RDMA, unless nil, puts v2 and v1 addresses on Ceph's RDMA stack in place of TCP. A messenger
	// reads it once, when it is made: from its terms for a client or, on the cluster network, for an OSD.
	RDMA *RDMA
	// Source names the settings behind the terms, for the error of a peer that cannot meet them.
	Source string
}

// RDMA describes Ceph's async+rdma stack. The comments name the options ms_async_rdma_*.
type RDMA struct {
	// CM connects queue pairs with rdma_cm, and not by way of TCP (cm, and type = iwarp).
	// The route then decides on all but the buffers. Both ends must agree.
	CM bool
	// Device is the adapter (device_name). The default is the first, or with CM any.
	Device string
	// Port is the adapter's port (port_num), by default 1. GIDIndex picks one of its addresses (gid_idx).
	Port, GIDIndex uint8
	// ServiceLevel (sl) and TrafficClass (dscp) mark the packets. Ceph's defaults are 3 and 96.
	ServiceLevel, TrafficClass uint8
	// BufferSize is the most bytes in one SEND (buffer_size), by default 128 KiB. Both ends must agree.
	BufferSize int
	// SendBuffers (send_buffers) and ReceiveBuffers (receive_queue_len), unless zero,
	// bound the requests that one link has posted.
	SendBuffers, ReceiveBuffers int
}

// SetTerms makes terms decide the new connections of every messenger that has this
// store. A monitor client calls it, with what Ceph's options say.
func (s *Store) SetTerms(terms func(own, peer entity.Type) Terms) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.terms = terms
}

// Terms returns the terms on which a messenger of type own connects with a peer.
// Where SetTerms has not decided, it always authenticates and encrypts if required.
func (s *Store) Terms(own, peer entity.Type) (t Terms) {
	s.mu.Lock()
	terms := s.terms
	s.mu.Unlock()
	if terms != nil {
		t = terms(own, peer)
	}
	if t.Authentication == 0 {
		t.Authentication = Always
	}
	if t.Encryption == 0 {
		t.Encryption = IfRequired
	}
	return t
}
