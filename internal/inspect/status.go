package inspect

import "time"

// An Endpoint is the JSON form of an xio.Snapshot, whose documentation explains the fields.
type Endpoint struct {
	ID        string     `json:"id"`
	Name      string     `json:"name,omitempty"`
	LogLevel  string     `json:"log_level,omitempty"` // only if overridden
	LogPeers  []string   `json:"log_peers,omitempty"`
	Listeners []Listener `json:"listeners"`
	Links     []Link     `json:"links"`
	Sessions  []Session  `json:"sessions"`
	Pool      Pool       `json:"pool"`
	Traffic
	SessionsClosed  uint64   `json:"sessions_closed"`
	SessionsFailed  Failures `json:"sessions_failed"`
	SessionsRefused Failures `json:"sessions_refused"`
	LinksRefused    Failures `json:"links_refused"`
}

// Traffic has the counters of an endpoint or a session.
type Traffic struct {
	MessagesOut uint64 `json:"messages_out"`
	MessagesIn  uint64 `json:"messages_in"`
	BytesOut    uint64 `json:"bytes_out"`
	BytesIn     uint64 `json:"bytes_in"`
	Reconnects  uint64 `json:"reconnects"`
}

// Failures is an xio.Failures.
type Failures struct {
	Count uint64 `json:"count"`
	Last  string `json:"last,omitempty"`
}

// A Listener is an xio.ListenerSnapshot.
type Listener struct {
	URI      string        `json:"uri"`
	Failing  bool          `json:"failing"`
	InState  time.Duration `json:"in_state_ns"`
	Accepted uint64        `json:"accepted"`
	Failures Failures      `json:"failures"`
}

// A Link is a nexus.Snapshot.
type Link struct {
	ID        string        `json:"id"`
	State     string        `json:"state"`
	InState   time.Duration `json:"in_state_ns"`
	Dialled   bool          `json:"dialled"`
	Local     string        `json:"local"`
	Remote    string        `json:"remote"`
	Sessions  int           `json:"sessions"`
	Checksums bool          `json:"checksums"`
	RoundTrip time.Duration `json:"round_trip_ns"`
	Silent    time.Duration `json:"silent_ns"`
}

// A Session is a session.Snapshot.
type Session struct {
	ID         string        `json:"id"`
	Link       string        `json:"link,omitempty"`
	State      string        `json:"state"`
	InState    time.Duration `json:"in_state_ns"`
	Dialled    bool          `json:"dialled"`
	Local      string        `json:"local"`
	Remote     string        `json:"remote"`
	Paths      []Path        `json:"paths,omitempty"`
	PathReason string        `json:"path_reason,omitempty"`
	Stripes    []Stripe      `json:"stripes,omitempty"`
	Traffic
	Requests         Lane          `json:"requests"`
	Replies          Lane          `json:"replies"`
	Calls            int           `json:"calls"`
	OldestCall       time.Duration `json:"oldest_call_ns"`
	Unanswered       int           `json:"unanswered"`
	Handlers         int           `json:"handlers"`
	OldestUnfinished time.Duration `json:"oldest_unfinished_ns"`
	Throttle         Throttle      `json:"throttle,omitzero"`
	FirstError       string        `json:"first_error,omitempty"`
	LastError        string        `json:"last_error,omitempty"`
	WaitingFor       string        `json:"waiting_for,omitempty"`
}

// A Path is a session.Path.
type Path struct {
	URI      string   `json:"uri"`
	InUse    bool     `json:"in_use"`
	Portal   bool     `json:"portal"`
	Failures Failures `json:"failures"`
}

// A Stripe is a session.Stripe.
type Stripe struct {
	Local    string   `json:"local,omitempty"`
	Remote   string   `json:"remote"`
	Up       bool     `json:"up"`
	BytesOut uint64   `json:"bytes_out"`
	BytesIn  uint64   `json:"bytes_in"`
	Losses   Failures `json:"losses"`
}

// A Lane is a session.Lane.
type Lane struct {
	Next         uint64 `json:"next_seq"`
	Acknowledged uint64 `json:"acknowledged_seq"`
	Received     uint64 `json:"received_seq"`
	Send         Queue  `json:"send_queue"`
	Replay       Queue  `json:"replay_queue"`
	Receive      Queue  `json:"receive_queue"`
	QueuedBytes  int64  `json:"queued_bytes"`
	Credit       int64  `json:"credit"`
	Window       int64  `json:"window"`
	// Held is what unreleased messages take of the window, and LargeHeld their large payloads.
	Held       int64         `json:"held_bytes"`
	LargeHeld  int64         `json:"large_held_bytes"`
	OldestHeld time.Duration `json:"oldest_held_ns"`
}

// A Queue is a number of messages, and the age of the oldest.
type Queue struct {
	Length uint64        `json:"length"`
	Oldest time.Duration `json:"oldest_ns"`
}

// A Throttle is the use of one. Only a messenger's has a peer type and a count of waiters.
type Throttle struct {
	PeerType    string `json:"peer_type,omitempty"`
	Messages    int64  `json:"messages"`
	MaxMessages int64  `json:"max_messages"`
	Bytes       int64  `json:"bytes"`
	MaxBytes    int64  `json:"max_bytes"`
	Waiting     int    `json:"waiting,omitempty"`
}

// Pool is a mempool.Stats.
type Pool struct {
	Limit      int64         `json:"limit"`
	Mapped     int64         `json:"mapped"`
	HugeMapped int64         `json:"huge_mapped"`
	InUse      int64         `json:"in_use"`
	Buffers    int           `json:"buffers"`
	Waiting    int           `json:"waiting"`
	Misses     uint64        `json:"misses"`
	OldestHeld time.Duration `json:"oldest_held_ns"`
}

// A Messenger is a messenger.Snapshot.
type Messenger struct {
	Name      string     `json:"name"`
	Endpoint  string     `json:"endpoint"`
	Bound     []string   `json:"bound"`
	Throttles []Throttle `json:"throttles"`
	Conns     []Conn     `json:"conns"`
}

// A Conn is a messenger.ConnSnapshot.
type Conn struct {
	ID                 string        `json:"id"`
	Session            string        `json:"session,omitempty"`
	Peer               string        `json:"peer"`
	Up                 bool          `json:"up"`
	InState            time.Duration `json:"in_state_ns"`
	Accepted           bool          `json:"accepted"`
	Lossy              bool          `json:"lossy"`
	Transport          string        `json:"transport"`
	Local              string        `json:"local"`
	Remote             string        `json:"remote"`
	Sent               uint64        `json:"sent_seq"`
	Acknowledged       uint64        `json:"acknowledged_seq"`
	Received           uint64        `json:"received_seq"`
	Queued             int           `json:"queued"`
	Calls              int           `json:"calls"`
	Undispatched       int           `json:"undispatched"`
	OldestQueued       time.Duration `json:"oldest_queued_ns"`
	OldestUndispatched time.Duration `json:"oldest_undispatched_ns"`
	Reconnects         uint64        `json:"reconnects"`
	RemoteResets       uint64        `json:"remote_resets"`
	FirstError         string        `json:"first_error,omitempty"`
	LastError          string        `json:"last_error,omitempty"`
	WaitingFor         string        `json:"waiting_for,omitempty"`
}
