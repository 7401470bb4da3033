package wire

// A Verb is the first word of a remote frame. The second is an exposure's id, and up to
// four more follow. Remote frames belong to their connection, and are never replayed.
//
// A chunk with FlagRemote stores its body in the exposure that Seq names; with
// FlagReplies too, it answers a fetch. Lookups, fetches and stores are answered in order.
type Verb uint64

// The verbs.
const (
	VerbLookup   Verb = iota + 1
	VerbKey           // answers a lookup: size, rights, address, key
	VerbUnknown       // answers a lookup
	VerbFetch         // offset, size
	VerbStored        // answers a store
	VerbRecall        // stop using the key
	VerbRecalled      // no access with it is in flight, or will be
)

// Rights say what a key allows.
type Rights uint64

// The rights.
const (
	MayRead Rights = 1 << iota
	MayWrite
	// OneSided says that the key's address and key are good for the link's adapter.
	OneSided
)

// Limits on remote access.
const (
	MaxUnanswered = 256 // lookups, fetches and stores
	MaxFetch      = 32 << 10
)
