package admin

import (
	"slices"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/trace"
)

// A filter has the names of one peer. An empty one passes everything.
type filter []string

func (f filter) passes(names ...string) bool {
	return len(f) == 0 || slices.ContainsFunc(f, func(peer string) bool { return trace.Matches(peer, names...) })
}

// aliases adds to a messenger peer's name the sessions that carry it, which know no names.
func (s *Server) aliases(peer string) filter {
	if peer == "" {
		return nil
	}
	f := filter{peer}
	for _, m := range s.cfg.Messengers {
		for _, c := range m.Snapshot().Conns {
			if c.Session != 0 && trace.Matches(peer, c.Peer.Name.String(), id(c.ID)) {
				f = append(f, id(c.Session))
			}
		}
	}
	return f
}

func (s *Server) setLevel(name string, peers filter) error {
	if name == inspect.DefaultLevel {
		for _, e := range s.cfg.Endpoints {
			e.ResetLogLevel()
		}
		return nil
	}
	level, err := trace.ParseLevel(name)
	if err != nil {
		return err
	}
	for _, e := range s.cfg.Endpoints {
		e.SetLogLevel(level, peers...)
	}
	return nil
}

func (s *Server) events(peers filter) (events []inspect.Event) {
	for _, e := range s.cfg.Endpoints {
		for _, r := range core.Unseal(e).Log.History() {
			if len(peers) == 0 || slices.ContainsFunc(peers, r.Concerns) {
				events = append(events, inspect.Event{
					Endpoint: id(e.ID()), Number: r.Number, Time: r.Time, Level: trace.LevelName(r.Level),
					Event: r.Event, Peer: r.Peer, Fields: r.Fields,
				})
			}
		}
	}
	slices.SortStableFunc(events, func(a, b inspect.Event) int { return a.Time.Compare(b.Time) })
	return events
}
