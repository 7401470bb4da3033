package main

import (
	"errors"
	"io"

	"github.com/goxio/goxio/xio"
)

// In a run of streams, each lane has one stream for each pass, and an operation is one write.
// Under --verify, a stamp goes before each.

func (c xioChannel) writeStream(s *slot) (err error) {
	if s.stream == nil {
		if s.stream, err = c.session.OpenStream(s.ctx, nil); err != nil {
			return err
		}
	}
	if s.lane.Verify {
		if _, err := s.stream.Write(s.message.Header); err != nil {
			return err
		}
	}
	_, err = s.stream.Write(s.message.Data[0].Bytes)
	return err
}

// endStream waits until the server has read all, so that the pass's time covers every byte.
func (s *slot) endStream() error {
	stream := s.stream
	if stream == nil {
		return nil
	}
	s.stream = nil
	defer stream.Close()
	if err := stream.CloseWrite(); err != nil {
		return err
	}
	_, err := stream.WriteTo(io.Discard)
	return err
}

func (r *responder) serveStream(s *xio.Stream) {
	defer s.Close()
	var err error
	switch j := r.job.Load(); {
	case j == nil || j.Op != opStream:
		err = errors.New("the session has no plan for streams")
	case j.Verify:
		err = r.verifyStream(s, j)
	default:
		_, err = s.WriteTo(&writeCounter{responder: r, job: j})
	}
	if err != nil {
		s.Abort(err)
	}
}

func (r *responder) countWrite(header []byte, data []xio.Segment) {
	r.guard(func() { r.job.Load().handle(header, data).end() })
}

func (r *responder) verifyStream(s *xio.Stream, j *job) error {
	buffer, err := r.server.Pool.TryGet(stampSize + int(j.Size))
	if err != nil {
		return err
	}
	defer buffer.Release()
	header, data := buffer.Bytes()[:stampSize], xio.Plain(buffer.Bytes()[stampSize:])
	for {
		if _, err := io.ReadFull(s, buffer.Bytes()); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.countWrite(header, data)
	}
}

// A writeCounter finds the client's writes in a stream, by their size.
type writeCounter struct {
	responder *responder
	job       *job
	partial   int64
}

func (c *writeCounter) Write(p []byte) (int, error) {
	if c.job.touch {
		touch(p)
	}
	for c.partial += int64(len(p)); c.partial >= c.job.Size; c.partial -= c.job.Size {
		c.responder.countWrite(nil, nil)
	}
	return len(p), nil
}
