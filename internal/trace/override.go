package trace

import (
	"net"
	"slices"
	"strings"

	"go.uber.org/zap/zapcore"
)

const shortID = 8

// Short returns as much of an id as names it. Those of msgr2 sessions have only the low half.
func Short(id string) string {
	id = strings.TrimPrefix(id, "00000000")
	return id[:min(len(id), shortID)]
}

// An override replaces the logger's own level, for some peers or for all.
type override struct {
	level      zapcore.Level
	peers      []string
	generation uint64
}

// Override sets the level of every Log of the endpoint that concerns one of peers (see
// Matches), or of all if none is given. It replaces the last override.
func (l *Log) Override(level zapcore.Level, peers ...string) {
	l.sink.audible.Store(true)
	l.sink.override.Store(&override{level, slices.Clone(peers), l.sink.generations.Add(1)})
}

// Restore ends the override.
func (l *Log) Restore() { l.sink.override.Store(nil) }

// Overridden returns the arguments of the override in force, if there is one.
func (l *Log) Overridden() (level zapcore.Level, peers []string, ok bool) {
	if o := l.sink.override.Load(); o != nil {
		return o.level, slices.Clone(o.peers), true
	}
	return 0, nil, false
}

// SetPeer says at which address the peer of l, and of the Logs derived from it, now is.
func (l *Log) SetPeer(address string) {
	if l != nil {
		l.peer.Store(&address)
		l.verdict.Store(0)
	}
}

// PeerAddress returns what SetPeer last said, or nothing.
func (l *Log) PeerAddress() string {
	for ; l != nil; l = l.parent {
		if address := l.peer.Load(); address != nil {
			return *address
		}
	}
	return ""
}

// covers remembers its answer, so that tracing one peer does not slow the others.
func (o *override) covers(l *Log) bool {
	if len(o.peers) == 0 {
		return true
	}
	verdict := l.verdict.Load()
	if verdict>>1 != o.generation {
		names := Record{Peer: l.PeerAddress(), Fields: render(l.appendIDs(nil))}
		if verdict = o.generation << 1; slices.ContainsFunc(o.peers, names.Concerns) {
			verdict |= 1
		}
		l.verdict.Store(verdict)
	}
	return verdict&1 == 1
}

// Matches reports whether peer, as an operator types it, stands for one of names. It may be
// the whole name, the HOST or HOST:PORT of an address, or the Short form of an id.
func Matches(peer string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		if _, rest, isURI := strings.Cut(name, "://"); isURI && name != peer {
			name, _, _ = strings.Cut(rest, "?")
		}
		host, _, _ := net.SplitHostPort(name)
		isID := len(name) == 16 && strings.Trim(name, "0123456789abcdef") == ""
		return peer != "" && (peer == name || peer == host || isID && peer == Short(name))
	})
}
