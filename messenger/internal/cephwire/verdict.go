package cephwire

import "github.com/goxio/goxio/messenger/denc"

// This file decides what a session does when its peer dials. It is pure.

// numbers identify a lossless session and order the attempts to connect it.
type numbers struct {
	// The client cookie is that of whoever opened the session, whichever end dials later.
	// The server cookie is zero until the opening is complete.
	clientCookie, serverCookie uint64
	peerGlobalSeq              uint64 // Counts the peer's dials, to anybody.
	connectSeq                 uint64 // Counts this session's reconnects, by either end.
	redialled                  bool   // On msgr1, connectSeq has been raised for this outage.
}

// standing is what a verdict depends on, besides the request.
type standing struct {
	numbers
	replacing   bool // Another socket from the peer has just been taken.
	dialling    bool // Our own dial is under way.
	seeking     bool // Our own dial is under way, or due after a pause.
	callerLower bool // The peer's addresses sort before ours.
	server      bool
	resetCheck  bool
}

// A verdict takes the new socket, closes it, or answers with a frame.
type verdict struct {
	take      bool
	restarted bool // The socket is taken, and comes from a new process.
	answer    tag
	full      bool   // for RESET
	seq       uint64 // for RETRY and RETRY_GLOBAL
}

func (v verdict) encode(e *denc.Encoder) {
	switch v.answer {
	case tagReset:
		e.Bool(v.full)
	case tagRetry, tagRetryGlobal:
		e.U64(v.seq)
	}
}

func (s standing) judgeReconnect(r *reconnect) verdict {
	switch {
	case s.replacing:
		return verdict{answer: tagRetryGlobal, seq: s.peerGlobalSeq}
	case r.clientCookie != s.clientCookie:
		// Ceph resets in full only under resetcheck. Otherwise the caller keeps its
		// messages and sends them to what is, for it, a new session.
		return verdict{answer: tagReset, full: s.resetCheck}
	case s.serverCookie == 0:
		return verdict{answer: tagReset}
	case r.globalSeq < s.peerGlobalSeq:
		return verdict{answer: tagRetryGlobal, seq: s.peerGlobalSeq}
	case r.connectSeq < s.connectSeq:
		return verdict{answer: tagRetry, seq: s.connectSeq}
	case r.connectSeq == s.connectSeq && !s.callerLower && !s.server:
		return verdict{answer: tagWait}
	}
	return verdict{take: true}
}

// A restarted Ceph daemon counts its dials from 1 again. A count from clockedSeq on started from
// the clock, as ours does, and a lower one is then always an old dial.
const clockedSeq = 1 << 48

func (s standing) judgeIdent(id *ident) verdict {
	newProcess := s.clientCookie != 0 && s.serverCookie != 0 && id.cookie != s.clientCookie
	switch {
	case s.replacing:
		return verdict{answer: tagWait}
	case id.globalSeq < s.peerGlobalSeq && (!s.seeking || !newProcess || id.globalSeq >= clockedSeq):
		return verdict{} // A dial that the peer has given up.
	case newProcess:
		return verdict{take: true, restarted: true}
	case id.cookie == s.clientCookie, !s.dialling, s.callerLower, s.server:
		return verdict{take: true}
	}
	return verdict{answer: tagWait}
}

// judgeConnect is for msgr1, where both ends add 1 to connect_seq on success, and only that tells a restart.
func (s standing) judgeConnect(c *connect) verdict {
	switch asked := uint64(c.connectSeq); {
	case s.replacing, uint64(c.globalSeq) < s.peerGlobalSeq:
		return verdict{answer: tagRetryGlobal, seq: s.peerGlobalSeq}
	case asked == 0 && s.connectSeq > 0:
		return verdict{take: true, restarted: s.serverCookie != 0}
	case asked > 0 && s.connectSeq == 0:
		return verdict{answer: tagReset} // Its session was with our predecessor.
	case asked < s.connectSeq, asked == s.connectSeq && asked > 0 && !s.dialling:
		return verdict{answer: tagRetry, seq: s.connectSeq + 1}
	case asked == s.connectSeq && s.dialling && !s.callerLower && !s.server:
		return verdict{answer: tagWait}
	}
	return verdict{take: true}
}
