package diagram

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"strings"
	"testing"
)

func line(endpoint, ts, event, more string) string {
	return fmt.Sprintf(`{"ts":%s,"msg":%q,"xio":1,"endpoint":%q%s}`+"\n", ts, event, endpoint, more)
}

// b's clock is an hour behind, and each frame takes a millisecond.
var skewed = line("a", `"2026-01-01T12:00:00Z"`, "nexus created", `,"nexus":"1","remote":"rdma://osd:1"`) +
	line("a", `"2026-01-01T12:00:00.001Z"`, "message sent", `,"nexus":"1","kind":"call","seq":1`) +
	line("a", `"2026-01-01T13:00:00.006+0100"`, "message received", `,"nexus":"1","kind":"reply","seq":1`) +
	"Jan 01 osd[7]: " + line("b", `"2026-01-01T11:00:00.002Z"`, "message received", `,"nexus":"1","kind":"call","seq":1`) +
	line("b", `"2026-01-01T11:00:00.005Z"`, "message sent", `,"nexus":"1","kind":"reply","seq":1`)

var msgr2 = line("a", "1767268800.25", "msgr2 frame sent", `,"local":"a:1","remote":"b:2","tag":"hello"`) +
	line("b", "1767268800500", "msgr2 frame received", `,"local":"b:2","remote":"a:1","tag":"hello"`)

func TestBuild(t *testing.T) {
	for log, want := range map[string]string{
		skewed: "0s 0>1 rdma: call #1, 1ms; 4ms 1>0 rdma: reply #1, 1ms; The clock of endpoint b was shifted by 1h0m0s",
		msgr2:  "0s 0>1 v2: hello, 250ms; Times count from 2026-01-01 12:00:00.250000 UTC",
	} {
		lines, err := Parse(strings.NewReader(log))
		d, got := Build(lines, Options{}), ""
		for _, r := range d.Rows {
			got += fmt.Sprintf("%v %d>%d %s; ", r.At, r.From, r.To, r.caption())
		}
		if got += d.Remarks[0]; err != nil || !strings.HasPrefix(got, want) {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func FuzzDraw(f *testing.F) {
	f.Add(skewed, 0, 0)
	f.Add(line("\x1b<a>", "1", "session state", `,"to":"</text>\ufffe"`)+skewed, 1, 1<<62)
	f.Fuzz(func(t *testing.T, log string, skip, rows int) {
		lines, _ := Parse(strings.NewReader(log))
		d := Build(lines, Options{All: true, Skip: max(skip, 0), Rows: max(rows, 0)})
		var text, svg bytes.Buffer
		if d.WriteText(&text) != nil || bytes.ContainsAny(text.Bytes(), "\x1b\r\t") {
			t.Errorf("%q", &text)
		}
		if d.WriteSVG(&svg) != nil || xml.Unmarshal(svg.Bytes(), new(struct{})) != nil {
			t.Errorf("%s", &svg)
		}
	})
}
