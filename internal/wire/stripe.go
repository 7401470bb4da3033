package wire

// Join makes a channel a stripe of the connection that the setup or hello of Epoch bound.
type Join struct {
	Token Token  `codec:"token"`
	Epoch uint64 `codec:"epoch"`
	// Stripe is used once in an epoch. Track, from 1, is the same for stripes that replace each other.
	Stripe uint64 `codec:"stripe"`
	Track  uint64 `codec:"track"`
}

// A Signal is the first word of a stripe frame. Seven more follow.
type Signal uint64

// The signals. Asks are answered in order, on the connection that carried them.
const (
	SignalBegin  Signal = iota + 1 // on the connection in use: stripes are on their way
	SignalJoined                   // answers a join
	SignalAsk                      // see Ask
	SignalVoid                     // answers an ask: the data is no longer there
	SignalLose                     // on the connection in use: give up the stripe that the next word names
	SignalLost                     // answers that: nothing of the stripe can touch memory any more
)

// A Source is where the data of an ask comes from.
type Source uint64

// The sources. The first two are the lanes.
const (
	FromRequests Source = iota
	FromReplies
	FromStreams
	Sources
)

// FlagPiece marks a chunk that answers an ask.
const FlagPiece = FlagLent

// Limits on striping.
const (
	MaxTracks   = 16      // the connection in use has track 0
	MaxAsks     = 256     // unanswered, on one connection
	MaxPiece    = 1 << 20 // the data that one asks for
	stripeWords = 8
)

// An Ask asks for one piece of a message or of a stream's parcel.
type Ask struct {
	Source            Source
	Seq, Offset, Size uint64
	// With FlagPlaced, the piece may be written to Addr under Key.
	Addr uint64
	Key  uint32
	// Ahead is how much data is better sent at once than asked for.
	Ahead uint64
	Flags Flags // FlagPlaced and FlagPrompt, as on a grant
}

// Ask decodes a stripe frame with SignalAsk.
func (f Frame) Ask() Ask {
	return Ask{Source(f.Word(1)), f.Word(2), f.Word(3), f.Word(4), f.Word(5), uint32(f.Word(6)), f.Word(7), Flags(f[9])}
}

// Append appends the frame.
func (a *Ask) Append(b []byte, channel uint32, checksums bool) []byte {
	return Prefix{Type: TypeStripe, Flags: a.Flags, Channel: channel}.AppendWords(b, 0, checksums,
		uint64(SignalAsk), uint64(a.Source), a.Seq, a.Offset, a.Size, a.Addr, uint64(a.Key), a.Ahead)
}

// Payload returns that of a stripe frame that is no ask.
func (s Signal) Payload(stripe uint64) []byte {
	p := make([]byte, 8*stripeWords)
	le.PutUint64(p, uint64(s))
	le.PutUint64(p[8:], stripe)
	return p
}

// IsPiece reports whether f is a chunk that answers an ask.
func (f Frame) IsPiece() bool { return f.Type() == TypeChunk && f.Has(FlagPiece) }
