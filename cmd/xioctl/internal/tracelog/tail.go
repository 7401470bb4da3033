package tracelog

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

// PollEvery is how often a followed file is looked at.
const PollEvery = 100 * time.Millisecond

// Follow returns a reader of file that waits at its end for more, until ctx ends. It starts anew
// when the file is truncated, or another takes its name. atEnd runs each time it has read all there is.
func Follow(ctx context.Context, file *os.File, atEnd func()) io.ReadCloser {
	return &tail{ctx: ctx, file: file, atEnd: atEnd}
}

type tail struct {
	ctx    context.Context
	file   *os.File
	next   *os.File // has taken the name
	offset int64
	atEnd  func()
}

func (t *tail) Read(p []byte) (int, error) {
	for {
		n, err := t.file.Read(p)
		if t.offset += int64(n); !errors.Is(err, io.EOF) {
			return n, err
		}
		if t.next != nil {
			t.file.Close()
			t.file, t.next, t.offset = t.next, nil, 0
			return copy(p, "\n"), nil // the old file's last line may be unfinished
		}
		if t.atEnd(); t.ctx.Err() != nil {
			return 0, io.EOF
		}
		select {
		case <-t.ctx.Done(): // one more look
		case <-time.After(PollEvery):
			t.next = t.successor()
		}
	}
}

// successor opens the file's name again if that no longer goes on where we are.
func (t *tail) successor() *os.File {
	own, err := t.file.Stat()
	named, nameErr := os.Stat(t.file.Name())
	if err != nil || nameErr != nil || !named.Mode().IsRegular() || os.SameFile(own, named) && named.Size() >= t.offset {
		return nil
	}
	next, _ := os.Open(t.file.Name()) // the next look tries again
	return next
}

func (t *tail) Close() error { return t.file.Close() }
