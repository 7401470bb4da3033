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
	news           chan logNews
	stream         bool // it may never end, nor say that it has nothing more for now
	lines, damaged int
	reached        time.Time // of its latest line
	caughtUp       bool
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
	follow bool
	done   chan struct{}
}

func openLogs(ctx context.Context, names []string, stdin io.Reader, follow bool) (*logSet, error) {
	set := &logSet{follow: follow, done: make(chan struct{})}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			continue
		}
		log, r := &logSource{name: name, stream: true, news: make(chan logNews, 256)}, io.NopCloser(stdin)
		if name != "-" {
			file, err := os.Open(name)
			if err != nil {
				close(set.done)
				return nil, err
			}
			info, err := file.Stat()
			if r, log.stream = file, err != nil || !info.Mode().IsRegular(); follow && !log.stream {
				r = tracelog.Follow(ctx, file, func() { set.tell(log.news, logNews{from: log}) })
			}
		}
		set.all = append(set.all, log)
		go func() {
			defer close(log.news)
			defer r.Close()
			damaged, err := tracelog.Scan(r, func(line trace.Line) { set.tell(log.news, logNews{from: log, line: &line}) })
			set.tell(log.news, logNews{from: log, ended: true, damaged: damaged, err: err})
		}()
	}
	return set, nil
}

func (s *logSet) tell(to chan<- logNews, news logNews) {
	select {
	case to <- news:
	case <-s.done:
	}
}

func (news logNews) deliver(m *merger) error {
	log := news.from
	if news.line == nil {
		log.caughtUp, log.ended, log.damaged = true, news.ended, news.damaged
		return news.err
	}
	log.lines++
	log.reached = news.line.Time
	return m.add(*news.line)
}

// read returns when the logs have ended, or ctx has.
func (s *logSet) read(ctx context.Context, m *merger) error {
	defer close(s.done)
	for log := s.laggard(); log != nil; log = s.laggard() {
		select {
		case <-ctx.Done():
			return nil
		case news := <-log.news:
			if err := news.deliver(m); err != nil {
				return err
			}
		}
	}
	if !s.follow {
		return nil
	}
	return s.readAsWritten(ctx, m)
}

// laggard returns the log that is furthest behind, among those that have more to give without a wait for their writer.
func (s *logSet) laggard() (last *logSource) {
	for _, log := range s.all {
		if waits := log.caughtUp || s.follow && log.stream; !waits && (last == nil || log.reached.Before(last.reached)) {
			last = log
		}
	}
	return last
}

// readAsWritten takes lines as they come. Once ctx has ended it waits only for files, which then end too.
func (s *logSet) readAsWritten(ctx context.Context, m *merger) (err error) {
	all := make(chan logNews)
	for _, log := range s.all {
		go func() {
			for news := range log.news {
				s.tell(all, news)
			}
		}()
	}
	ticks, interrupt := time.Tick(tracelog.PollEvery), ctx.Done()
	awaited := func(log *logSource) bool { return !log.ended && (interrupt != nil || !log.stream) }
	for err == nil && slices.ContainsFunc(s.all, awaited) {
		select {
		case <-interrupt:
			interrupt = nil
		case <-ticks:
			err = m.flush(0)
		case news := <-all:
			err = news.deliver(m)
		}
	}
	return err
}
