package xiowire

import "github.com/goxio/goxio/xio"

// A Streamer is a wire.Session of this wire.
type Streamer interface {
	// Current returns the xio session that serves the peer, or nil. It is safe under any lock.
	Current() *xio.Session
}

// A StreamTaker is a wire.Conn that may take streams.
type StreamTaker interface {
	// StreamHandler returns nil if it takes none.
	StreamHandler() func(*xio.Stream)
}

func (s *session) Current() *xio.Session {
	if cand := s.current.Load(); cand != nil {
		return cand.xs
	}
	return nil
}

// streamHandler keeps the streams of a candidate that is not adopted from the messenger.
func (cand *candidate) streamHandler() func(*xio.Stream) {
	taker, ok := cand.session.conn.(StreamTaker)
	if !ok || taker.StreamHandler() == nil {
		return nil
	}
	return func(s *xio.Stream) {
		var adopted bool
		if cand.session.tasks.Do(func() { adopted = cand.adopted }); adopted {
			taker.StreamHandler()(s)
		} else {
			s.Abort(errCrossed)
		}
	}
}
