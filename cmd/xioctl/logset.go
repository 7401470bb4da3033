package main

import (
	"context"
	"io"
	"os"
	"slices"
	"time"

	"github.com/goxio/goxio/cmd/xioctl/internal/tracelog"
	"github.com/goxio/goxio/internal/trace"
)

// A logSource is read by a goroutine of its own. Its other fields belong to whoever takes the news.
type logSource struct {
	name           string
	lines, damaged int
	caughtUp       bool
	stream         bool // it may never end, nor say that it has nothing more for now
	ended          bool
}

// logNews is a line, or that a log has no more for now, or its end.
type logNews struct {
	from    *logSource
	line    *trace.Line
	ended   bool
	damaged int
	err     error
}

type logSet struct {
	all    []*logSource
	news   chan logNews
	follow bool
	done   chan struct{}
}

func openLogs(ctx context.Context, names []string, stdin io.Reader, follow bool) (*logSet, error) {
	set := &logSet{news: make(chan logNews, 256), follow: follow, done: make(chan struct{})}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			continue
		}
		log, r := &logSource{name: name, stream: true}, io.NopCloser(stdin)
		if name != "-" {
			file, err := os.Open(name)
			if err != nil {
				close(set.done)
				return nil, err
			}
			info, err := file.Stat()
			if r, log.stream = file, err != nil || !info.Mode().IsRegular(); follow && !log.stream {
				r = tracelog.Follow(ctx, file, func() { set.tell(logNews{from: log}) })
			}
		}
		set.all = append(set.all, log)
		go func() {
			defer r.Close()
			damaged, err := tracelog.Scan(r, func(line trace.Line) { set.tell(logNews{from: log, line: &line}) })
			set.tell(logNews{from: log, ended: true, damaged: damaged, err: err})
		}()
	}
	return set, nil
}

func (s *logSet) tell(news logNews) {
	select {
	case s.news <- news:
	case <-s.done:
	}
}

// read returns when the logs have ended. Once ctx has, it waits only for followed files, which then end too.
func (s *logSet) read(ctx context.Context, m *merger) error {
	defer close(s.done)
	var ticks <-chan time.Time
	if s.follow {
		ticks = time.Tick(tracelog.PollEvery)
	}
	interrupt := ctx.Done()
	awaited := func(log *logSource) bool { return !log.ended && (interrupt != nil || s.follow && !log.stream) }
	for slices.ContainsFunc(s.all, awaited) {
		select {
		case <-interrupt:
			interrupt = nil
		case <-ticks:
			// What the files held at the start is merged as a whole.
			if !slices.ContainsFunc(s.all, func(log *logSource) bool { return !log.caughtUp && !log.stream }) {
				if err := m.flush(); err != nil {
					return err
				}
			}
		case news := <-s.news:
			switch log := news.from; {
			case news.err != nil:
				return news.err
			case news.line != nil:
				log.lines++
				m.add(*news.line)
			default:
				log.caughtUp, log.ended, log.damaged = true, news.ended, news.damaged
			}
		}
	}
	return nil
}
