package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

var picture = flag.String("picture", "", "write the diagram of TestDiagramOfAResume to this SVG `file`")

func TestDiagramOfAResume(t *testing.T) {
	var serverLog, clientLog lockedBuffer
	network := xiotest.NewNetwork(1)
	server := newNode(t, xio.Config{Name: "osd.3", Network: network.Host("osd"), Logger: xio.NewLogger(&serverLog, xio.TraceLevel)})
	client := newNode(t, xio.Config{Name: "client", Network: network.Host("client"), Logger: xio.NewLogger(&clientLog, xio.TraceLevel)})
	s := client.dial(server.serve(echo, "tcp://osd:7000"))
	call(t, s, 64)
	network.Link("client", "osd").SetFaults(xiotest.Faults{Stall: true})
	send(t, s, 1, 4096)
	await(t, func() string { return fmt.Sprint(s.Snapshot().Requests.Sent) }, "2")
	network.Cut("client", "osd")
	network.SetFaults("client", "osd", xiotest.Faults{})
	if err := s.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := s.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	await(t, func() string { return fmt.Sprint(len(server.Snapshot().Sessions)) }, "0")

	noise := "starting up\n" + `{"level":"info","ts":1,"msg":"ORDER sent"}` + "\n"
	cutOff := `{"level":"trace","ts":"2026-01-01T00:00:00Z","msg":"ORDER sent","xio":1,"endpoint":"00`
	logs := []string{writeLog(t, noise+serverLog.String()+cutOff), writeLog(t, clientLog.String())}
	status, text := xioctl(t, append([]string{"diagram"}, logs...)...)
	if t.Log("\n" + text); status != 0 || strings.Contains(text, "ORDER") {
		t.Fatal("status", status)
	}
	expect(t, text, `^ +client \w{8} +osd.3 \w{8}\n`, "(?s)"+strings.Join([]string{
		`-- tcp: link setup, \S+ -+>`, `-- tcp: setup, `, `<-+ tcp: accept, `, `\| ONLINE`, `call #1 \(64B\), `, `<-+ tcp: reply #1`,
		`send #2 \(4KiB\), lost -+x`, `link lost: `, `hello at \[0,1\]`, `welcome at \[1,0\]`, `send #2 \(4KiB\), \S+ -+>`, `fin, `, `CLOSED`,
	}, ".*"))
	_, text = xioctl(t, "diagram", logs[1], "--session", fmt.Sprintf("%016x", s.ID())[:8], "--rows=9")
	expect(t, text, `peer \(no log\)`, `<-+ tcp: accept --`, `Rows 1 to 9 of`)
	if *picture != "" {
		_, svg := xioctl(t, append([]string{"diagram", "--svg"}, logs...)...)
		if err := os.WriteFile(*picture, []byte(svg), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
