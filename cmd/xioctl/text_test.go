package main

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/goxio/goxio/xio"
)

// Its first lines try a terminal, a table and a line-based log, and its last an SVG.
const hostile = "EVIL\x1b[2J\x07\r\nforged\tline \u009b\u202e\x00\x7f" + `"}</text><script>alert(1)</script>&]]>`

func writeLog(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestPeerTextStaysText(t *testing.T) {
	t.Parallel()
	var serverLog, clientLog lockedBuffer
	server := newNode(t, xio.Config{Name: hostile, Logger: xio.NewLogger(&serverLog, xio.TraceLevel)})
	client := newNode(t, xio.Config{Logger: xio.NewLogger(&clientLog, xio.TraceLevel)})
	reject := xio.ListenConfig{Accept: func(context.Context, *xio.Offer) error { return errors.New(hostile) }}
	rejecting := must(server.ListenWith(t.Context(), reject, loopback)).Addrs()[0]
	if _, err := client.Dial(t.Context(), rejecting); err == nil {
		t.Fatal("the dial was not rejected")
	}
	s := client.dial(server.serve(xio.Handler{Message: func(r *xio.Request) { r.Session().Abort(errors.New(hostile)) }}, loopback))
	callLater(t, s)
	<-s.Done()

	logs := []string{writeLog(t, clientLog.String()), writeLog(t, serverLog.String())}
	outputs := map[string]string{"client log": clientLog.String(), "server log": serverLog.String(), "ping": ping(t, rejecting)}
	for _, socket := range []string{server.socket, client.socket} {
		for _, command := range []string{"status", "status --json", "events", "events --json"} {
			_, outputs[command+" "+socket] = xioctl(t, append(strings.Fields(command), socket)...)
		}
	}
	_, outputs["diagram"] = xioctl(t, append([]string{"diagram", "--all"}, logs...)...)
	_, outputs["svg"] = xioctl(t, append([]string{"diagram", "--all", "--svg"}, logs...)...)
	for name, text := range outputs {
		if !strings.Contains(text, "EVIL") {
			t.Errorf("%s lacks the text:\n%s", name, text)
		}
		for line := range strings.Lines(text) {
			line = strings.TrimSuffix(line, "\n")
			isJSON := strings.Contains(name, "json") || strings.HasSuffix(name, " log")
			if strings.HasPrefix(line, "forged") || strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsPrint(r) }) || isJSON && !json.Valid([]byte(line)) {
				t.Errorf("%s has the line %q", name, line)
			}
		}
	}
	for svg := xml.NewDecoder(strings.NewReader(outputs["svg"])); ; {
		token, err := svg.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		if element, _ := token.(xml.StartElement); err != nil || element.Name.Local == "script" {
			t.Fatalf("the SVG has %v, %v", token, err)
		}
	}
}
