package monclient

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
)

var (
	adminName = cephx.Name{Type: entity.TypeClient, ID: "admin"}
	adminKey  = cephx.NewKey(cephx.AES)
)

// A playedMonitor has cephx, and answers subscriptions with its options and its map.
type playedMonitor struct {
	*messenger.Messenger
	sessions chan *messenger.Conn
}

type script struct {
	key      cephx.Key // The admin's, if not adminKey.
	fsid     denc.UUID
	noQuorum bool
	options  map[string]string
	terms    cephx.Terms
}

func optionsMessage(options map[string]string) messenger.Message {
	return messenger.Message{Type: typeConfig, Front: denc.Encode(func(e *denc.Encoder) {
		denc.EncodeMap(e, options, (*denc.Encoder).Text, (*denc.Encoder).Text)
	})}
}

func playMonitor(t *testing.T, s script) *playedMonitor {
	if s.key.Type() == 0 {
		s.key = adminKey
	}
	if s.fsid == (denc.UUID{}) {
		s.fsid = fsid
	}
	name := cephx.Name{Type: entity.TypeMon}
	authority := cephx.NewAuthority(cephx.AuthorityConfig{Keyring: cephx.Keyring{name: {Key: cephx.NewKey(cephx.AES)}, adminName: {Key: s.key}}})
	store := must(authority.Store(name))
	store.SetTerms(func(_, _ entity.Type) cephx.Terms { return s.terms })
	p := &playedMonitor{sessions: make(chan *messenger.Conn, 100)}
	p.Messenger = must(messenger.New(messenger.Config{Name: entity.Mon(0), Auth: store, Dispatcher: messenger.Dispatcher{Message: func(in *messenger.Received) {
		if in.Type == typeSubscribe && !s.noQuorum {
			in.Conn().SetState(in.Footer().Flags&messenger.FooterNoCRC != 0)
			offer(p.sessions, in.Conn())
			_ = in.Reply(optionsMessage(s.options))
			_ = in.Reply(messenger.Message{Type: typeMonMap, Front: cephlab.MonMapMessage(s.fsid, 1, p.Addrs())})
		}
	}}}))
	t.Cleanup(func() { p.Close() })
	p.SetDefaultPolicy(messenger.StatelessServer())
	if err := p.Bind(t.Context(), "v2:127.0.0.1:0"); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *playedMonitor) port() uint16 { return p.Addrs()[0].AddrPort().Port() }

// listen returns a port on which a connection gets the greeting, and then silence.
func listen(t *testing.T, greeting string) uint16 {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, greeting)
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
	return uint16(l.Addr().(*net.TCPAddr).Port)
}

// refusingPort is the local port of a connection, so that nothing else can come to listen on it.
func refusingPort(t *testing.T) uint16 {
	conn := must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", listen(t, ""))))
	t.Cleanup(func() { conn.Close() })
	return uint16(conn.LocalAddr().(*net.TCPAddr).Port)
}

func record(host string, port, priority uint16) dnsmessage.SRVResource {
	return dnsmessage.SRVResource{Target: dnsmessage.MustNewName(host + ".lab.test."), Port: port, Priority: priority}
}

// resolver answers in memory. It has the records under _mons._tcp.lab.test. The host
// "here" is 127.0.0.1, "twice" is 127.0.0.2 as well, and "stuck" gets no answer.
func resolver(t *testing.T, records ...dnsmessage.SRVResource) *net.Resolver {
	answer := func(q dnsmessage.Question) (bodies []dnsmessage.ResourceBody, known bool) {
		switch name := q.Name.String(); {
		case name == "_mons._tcp.lab.test.":
			for _, r := range records {
				bodies = append(bodies, &r)
			}
			return bodies, len(bodies) > 0
		case name != "here.lab.test." && name != "twice.lab.test.":
			return nil, false
		case q.Type != dnsmessage.TypeA:
			return nil, true
		case name == "twice.lab.test.":
			bodies = append(bodies, &dnsmessage.AResource{A: [4]byte{127, 0, 0, 2}})
		}
		return append(bodies, &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}), true
	}
	serve := func(conn net.Conn) {
		defer conn.Close()
		var length uint16
		var m dnsmessage.Message
		if binary.Read(conn, binary.BigEndian, &length) != nil || m.Unpack(must(io.ReadAll(io.LimitReader(conn, int64(length))))) != nil {
			return
		}
		q := m.Questions[0]
		if strings.HasPrefix(q.Name.String(), "stuck.") {
			<-t.Context().Done()
			return
		}
		bodies, known := answer(q)
		if m.Response, m.RecursionAvailable = true, true; !known {
			m.RCode = dnsmessage.RCodeNameError
		}
		for _, body := range bodies {
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: body})
		}
		packed := must(m.Pack())
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go serve(theirs)
		return ours, nil
	}}
}

// configure gives every wait a timeout that no test here would outlast.
func configure(lines string) Config {
	text := fmt.Sprintf("[global]\nfsid = %v\nkey = %s\nmon_dns_srv_name = mons_lab.test.\n%s", fsid, adminKey.Base64(), lines)
	cfg := must(NewConfig(must(cephconf.Parse([]byte(text), "ceph.conf", adminName))))
	cfg.Timeout = time.Hour
	return cfg
}

func fromDNS(t *testing.T, records ...dnsmessage.SRVResource) Config {
	cfg := configure("")
	cfg.Resolver = resolver(t, records...)
	return cfg
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestBadMonitorNeverHidesAGoodOne(t *testing.T) {
	good := playMonitor(t, script{})
	bad := map[string]dnsmessage.SRVResource{
		"refuses":           record("here", refusingPort(t), 0),
		"is silent":         record("here", listen(t, ""), 0),
		"is no monitor":     record("here", listen(t, "HTTP/1.1 400 Bad Request\r\n"), 0),
		"denies us":         record("here", playMonitor(t, script{key: cephx.NewKey(cephx.AES)}).port(), 0),
		"has no quorum":     record("here", playMonitor(t, script{noQuorum: true}).port(), 0),
		"is of another one": record("here", playMonitor(t, script{fsid: denc.UUID{2}}).port(), 0),
		"has no address":    record("absent", 1, 0),
		"hangs in DNS":      record("stuck", 1, 0),
	}
	cases := map[string][]dnsmessage.SRVResource{}
	for name, r := range bad {
		cases[name], cases["all at once"] = []dnsmessage.SRVResource{r}, append(cases["all at once"], r)
	}
	for name, records := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := connect(t, fromDNS(t, append(records, record("here", good.port(), 1))...))
			if c.Monitor() != good.Addrs()[0] {
				t.Fatalf("the client is at %v", c.Monitor())
			}
			// The tickets are the good monitor's, though others have issued some too.
			m := must(messenger.New(messenger.Config{Name: entity.Client(entity.Unnumbered), Auth: c.Auth()}))
			defer m.Close()
			id := c.Auth().GlobalID()
			if _, err := m.Connect(soon(t), messenger.Peer{Name: entity.Mon(0), Addrs: good.Addrs()}); err != nil || c.Auth().GlobalID() != id {
				t.Errorf("global id %d became %d: %v", id, c.Auth().GlobalID(), err)
			}
		})
	}
}

func TestEveryAddressOfEveryNameIsTried(t *testing.T) {
	good := playMonitor(t, script{})
	cfg := configure(fmt.Sprintf("mon_host = stuck.lab.test., absent.lab.test., twice.lab.test.:%d", good.port()))
	cfg.Resolver = resolver(t)
	if c := connect(t, cfg); c.Monitor() != good.Addrs()[0] {
		t.Errorf("the client is at %v", c.Monitor())
	}
}

func TestStuckServiceLookUpEndsWithTheSearch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cfg := configure("")
	cfg.Resolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		cancel()
		<-t.Context().Done()
		return nil, net.ErrClosed
	}}
	if _, err := Connect(ctx, cfg); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "_mons._tcp") {
		t.Errorf("got %v", err)
	}
}

func TestConnectGivesUp(t *testing.T) {
	denying := record("here", playMonitor(t, script{key: cephx.NewKey(cephx.AES)}).port(), 0)
	for name, c := range map[string]struct {
		records []dnsmessage.SRVResource
		timeout time.Duration
		is      error
		text    string
	}{
		"denied":               {[]dnsmessage.SRVResource{denying}, time.Hour, cephx.ErrDenied, "client.admin"},
		"denied, and one dead": {[]dnsmessage.SRVResource{denying, record("here", refusingPort(t), 0)}, time.Second, cephx.ErrDenied, "connection refused"},
		"no records":           {nil, time.Hour, errNoService, "mon_host is not set; DNS names no monitor: lookup _mons._tcp.lab.test"},
	} {
		cfg, ctx := fromDNS(t, c.records...), soon(t)
		cfg.Timeout = c.timeout
		if _, err := Connect(ctx, cfg); !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.text) || ctx.Err() != nil {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestRecordsOfMsgr1ComeLast(t *testing.T) {
	c := must(newClient(fromDNS(t, record("here", 6789, 0), record("here", 3300, 9))))
	defer c.messenger.Close()
	found := must(c.lookUpService(soon(t), c.service))
	if len(found) != 2 || found[0].addr.Kind() != entity.KindV2 || found[1].addr.Kind() != entity.KindV1 {
		t.Errorf("got %v", found)
	}
}

func TestConfiguredMsgr2GoesBeforeTheMapsMsgr1(t *testing.T) {
	c := must(newClient(configure("mon_host = 192.0.2.1")))
	defer c.messenger.Close()
	c.monMap.Monitors = []Monitor{{"a", vec("v1:192.0.2.1:6789")}}
	if all := c.candidates(); len(all) != 2 || all[0].addr.Kind() != entity.KindV2 {
		t.Errorf("got %v", all)
	}
}

func TestDecliningMsgr1IsNoDenial(t *testing.T) {
	cfg := configure(fmt.Sprintf("mon_host = v1:127.0.0.1:%d, v2:127.0.0.1:%d", listen(t, ""), refusingPort(t)))
	cfg.Secure, cfg.Timeout = true, 100*time.Millisecond
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := Connect(ctx, cfg); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("it did not wait for the other monitor: %v", err)
	}
}

func TestOrderFollowsPriorityAndThenWeight(t *testing.T) {
	named := func(name string, priority, weight int) candidate {
		return candidate{target{service: name}, preference{priority, weight}}
	}
	const rounds = 10000
	seen := map[string]int{}
	for range rounds {
		var names string
		for _, c := range order([]candidate{named("d", 2, 1000), named("c", 1, 0), named("b", 1, 1), named("a", 1, 3)}) {
			names += c.service
		}
		seen[names]++
	}
	// The margin is more than ten standard deviations.
	if share := float64(seen["abcd"]) / rounds; len(seen) != 2 || seen["abcd"]+seen["bacd"] != rounds || share < 0.7 || share > 0.8 {
		t.Errorf("got %v", seen)
	}
}

func TestRecordsBringTheirPriorityAndWeight(t *testing.T) {
	heavy := record("b", 2, 5)
	heavy.Weight = 7
	c := must(newClient(fromDNS(t, heavy, record("a", 1, 3))))
	defer c.messenger.Close()
	found, err := c.lookUp(soon(t), c.candidates()[0].target)
	if want := []candidate{
		{target{addr: entity.MustParseAddr("v2:a.lab.test.:1")}, preference{3, 0}},
		{target{addr: entity.MustParseAddr("v2:b.lab.test.:2")}, preference{5, 7}},
	}; err != nil || !slices.Equal(found, want) {
		t.Errorf("got %v, %v", found, err)
	}
	if got := serviceName(""); got != "_ceph-mon._tcp" {
		t.Errorf("the default is %s", got)
	}
}

func TestClientLeavesAMonitorThatTheMapHasLost(t *testing.T) {
	old, successor := playMonitor(t, script{}), playMonitor(t, script{})
	c := connect(t, fromDNS(t, record("here", old.port(), 0)))
	if err := (<-old.sessions).Send(soon(t), messenger.Message{Type: typeMonMap, Front: cephlab.MonMapMessage(fsid, 2, successor.Addrs())}); err != nil {
		t.Fatal(err)
	}
	eventually(t, func() bool { return c.Monitor() == successor.Addrs()[0] })
}

func eventually(t *testing.T, reached func() bool) {
	t.Helper()
	for ctx := soon(t); !reached(); sleep(ctx, time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("it did not happen")
		}
	}
}
