package messenger_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// A traceLog collects the lines of both ends, in the order of their writing.
type traceLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (g *traceLog) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.text.Write(p)
}

func (g *traceLog) String() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.text.String()
}

// A traceLine maps a line's keys to their values as text. "msg" is the event.
type traceLine map[string]string

func (g *traceLog) lines(l *lab, of *node) (lines []traceLine) {
	for text := range strings.Lines(g.String()) {
		var fields map[string]any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		l.must(decoder.Decode(&fields))
		line := make(traceLine)
		for key, value := range fields {
			line[key] = fmt.Sprint(value)
		}
		if line["endpoint"] == fmt.Sprintf("%016x", of.Endpoint().ID()) {
			lines = append(lines, line)
		}
	}
	return lines
}

// step is an event, then keys and values.
func step(event string, fields ...string) traceLine {
	line := traceLine{"msg": event}
	for pair := range slices.Chunk(fields, 2) {
		line[pair[0]] = pair[1]
	}
	return line
}

func (want traceLine) matches(line traceLine) bool {
	for key, value := range want {
		if line[key] != value {
			return false
		}
	}
	return true
}

// follow finds the steps in order, and returns their lines by event.
func follow(t *testing.T, lines []traceLine, steps ...traceLine) map[string]traceLine {
	t.Helper()
	found := make(map[string]traceLine)
	for _, want := range steps {
		i := slices.IndexFunc(lines, want.matches)
		if i < 0 {
			for _, line := range lines {
				t.Log(line)
			}
			t.Fatalf("no line %v among those above, which follow the last step", want)
		}
		found[want["msg"]], lines = lines[i], lines[i+1:]
	}
	return found
}

func TestTraceFollowsAConnectThroughAPortal(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the portal is shared memory, which needs Linux")
	}
	onTransport(t, "tcp", func(t *testing.T, l *lab) { followConnect(t, l, "shm") })
}

func followConnect(t *testing.T, l *lab, portal string) {
	const secret = "payload that no line may hold"
	var log traceLog
	logger, fronts := xio.NewLogger(&log, xio.TraceLevel), make(chan string, 1)
	server := l.start(entity.Mon(0), nodeSpec{
		Config: messenger.Config{Logger: logger, Features: 0b0111, Dispatcher: messenger.Dispatcher{
			Message: func(in *messenger.Received) { fronts <- string(in.Front) },
		}},
		bind: []string{l.address(entity.Mon(0), "tcp"), l.address(entity.Mon(0), portal)},
	})
	server.kill() // so that the message is queued before a link can exist
	client := l.start(entity.Client(4), nodeSpec{Config: messenger.Config{Logger: logger, Features: 0b1110}})
	lead := messenger.Peer{Name: server.Name(), Addrs: server.peer.Addrs[:1]}
	l.must(client.SendTo(l.ctx, lead, messenger.Message{
		Type: 17, Tid: 9, Priority: messenger.PriorityHigh, DataOffset: 8, Data: xio.Plain([]byte(secret)),
		Encode: func(features entity.Features, m *messenger.Message) error {
			m.Version, m.CompatVersion, m.Front = 3, 2, []byte("for "+features.String())
			return nil
		},
	}))
	server = server.restart()
	if front := <-fronts; front != "for 0x6" {
		t.Errorf("the message was encoded %s, want the agreed features 0x6", front)
	}
	closed := step("connection state", "to", "CLOSED")
	l.eventually("the lead has closed", func() bool {
		lines := log.lines(l, client)
		fin := slices.IndexFunc(lines, step("fin sent").matches)
		return fin >= 0 && slices.ContainsFunc(lines[fin:], closed.matches)
	})
	if got := client.Snapshot().Conns[0].Transport; got != portal {
		t.Errorf("the session is on %s, want %s", got, portal)
	}

	ours, theirs := log.lines(l, client), log.lines(l, server)
	dialled := follow(t, ours,
		step("peer resolved", "addrs", lead.Addrs.String(), "peer", "mon.0"),
		step("msg queued", "type", "17", "features", "0x0", "up", "false"),
		step("handle created"), step("link setup sent"), step("link established"), step("setup sent"),
		step("accept received", "portals", fmt.Sprint(server.peer.Addrs[1:].Strings())),
		step("hello sent"), step("welcome received"), step("fin sent"), closed)
	accepted := follow(t, theirs,
		step("setup received"), step("throttle chosen", "peer_type", "client", "messages", "1024", "bytes", "536870912"),
		step("peer admitted", "peer", "client.4"), step("accept sent"), step("hello received"), step("fin received"))
	leadID := dialled["setup sent"]["connection"]
	follow(t, ours, step("connection state", "connection", leadID, "from", "ONLINE", "to", "FIN_WAIT_1"),
		step("connection state", "connection", leadID, "to", "CLOSED"))
	for _, pair := range [][2]string{{"setup sent", "setup received"}, {"hello sent", "hello received"}, {"fin sent", "fin received"}} {
		for _, id := range []string{"session", "connection", "nexus"} {
			if a, b := dialled[pair[0]][id], accepted[pair[1]][id]; a == "" || a != b {
				t.Errorf("%q has the %s %q, and %q has %q", pair[0], id, a, pair[1], b)
			}
		}
	}
	if dialled["hello sent"]["nexus"] == dialled["setup sent"]["nexus"] || dialled["fin sent"]["connection"] != leadID {
		t.Error("want the hello on a link of its own, and the FIN on the lead")
	}

	header := []string{
		"session", dialled["setup sent"]["session"], "features", "0x6", "tid", "9", "type", "17", "priority", "196", "version", "3",
		"compat_version", "2", "front_len", "7", "middle_len", "0", "data_len", fmt.Sprint(len(secret)), "data_off", "8",
	}
	follow(t, ours, step("conn up", "features", "0x6", "peer_name", "mon.0"), step("msg sent", header...))
	got := follow(t, theirs, step("conn up", "peer_name", "client.4"), step("msg received", append(header, "seq", "1")...))["msg received"]
	sum := fmt.Sprint(crc32.Checksum([]byte(secret), crc32.MakeTable(crc32.Castagnoli)))
	// It can arrive before the move or after, and shared memory has no checksums.
	checked, unchecked := step("msg received", "flags", "1", "data_crc", sum), step("msg received", "flags", "3", "data_crc", "0")
	if !checked.matches(got) && (portal != "shm" || !unchecked.matches(got)) {
		t.Errorf("the footer in %v is wrong", got)
	}
	if strings.Contains(log.String(), secret) {
		t.Error("the trace holds payload")
	}
}
