package tracelog

import (
	"strings"

	"github.com/goxio/goxio/internal/trace"
)

// A Filter chooses the lines that meet all of its conditions. An empty one is no condition.
type Filter struct {
	Session string // an id, or its start
	Peer    string // as for trace.Matches
	Tid     string

	carried  map[string]map[string]bool // the sessions of each carrier
	withPeer map[string]bool            // sessions and carriers
}

// sessionOf returns the id of the line's session, if it has one yet.
func sessionOf(l *trace.Line) string {
	if id := l.Get("session"); strings.Trim(id, "0") != "" {
		return id
	}
	return ""
}

// carriers names what the line is about, beside a session: a link, or a messenger's connection.
func carriers(l *trace.Line) (names []string) {
	for _, key := range []string{"handle", "conn"} {
		if value := l.Get(key); value != "" {
			names = append(names, l.Get("endpoint")+" "+key+" "+value)
		}
	}
	if local, remote := l.Get("local"), l.Get("remote"); local != "" && remote != "" {
		names = append(names, local+" "+remote)
	}
	return names
}

// Learn notes what belongs together. Only the few lines that begin a session say who its peer is.
func (f *Filter) Learn(l *trace.Line) {
	if f.Session == "" && f.Peer == "" {
		return
	}
	if f.carried == nil {
		f.carried, f.withPeer = map[string]map[string]bool{}, map[string]bool{}
	}
	session, named := sessionOf(l), f.namesPeer(l)
	if named && session != "" {
		f.withPeer[session] = true
	}
	for _, carrier := range carriers(l) {
		if named {
			f.withPeer[carrier] = true
		}
		if f.carried[carrier] == nil {
			f.carried[carrier] = map[string]bool{}
		}
		if session != "" {
			f.carried[carrier][session] = true
		}
	}
}

func (f *Filter) namesPeer(l *trace.Line) bool {
	return trace.Matches(f.Peer, l.Get("remote"), l.Get("path"), l.Get("peer"), l.Get("peer_name"), l.Get("session"), l.Get("nexus"), l.Get("conn"))
}

// Wants goes by all that Learn has seen.
func (f *Filter) Wants(l *trace.Line) bool {
	isSession := func(id string) bool {
		return strings.HasPrefix(id, f.Session) || strings.HasPrefix(strings.TrimPrefix(id, "00000000"), f.Session)
	}
	return (f.Tid == "" || l.Get("tid") == f.Tid) &&
		(f.Session == "" || f.belongs(l, isSession, nil)) &&
		(f.Peer == "" || f.namesPeer(l) || f.belongs(l, func(id string) bool { return f.withPeer[id] }, f.withPeer))
}

// belongs reports whether l is about a wanted session or, if about none, about a carrier of one or a wanted carrier.
func (f *Filter) belongs(l *trace.Line, wanted func(session string) bool, wantedCarriers map[string]bool) bool {
	if session := sessionOf(l); session != "" {
		return wanted(session)
	}
	for _, carrier := range carriers(l) {
		if wantedCarriers[carrier] {
			return true
		}
		for session := range f.carried[carrier] {
			if wanted(session) {
				return true
			}
		}
	}
	return false
}
