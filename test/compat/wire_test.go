package compat

import (
	"bufio"
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/xio"
)

var record = flag.String("record", "", "write a new recording to this file; never replace a released one")

// A recording has one frame a line: the sender, the link, the type, and the bytes in hex.
// Each side of it is replayed to today's code, which plays the other.
type step struct {
	fromDialler bool
	link        int
	frame       wire.Frame
}

// Nothing in the conversation depends on these, so today's code may send them as it likes.
func incidental(t wire.Type) bool {
	return slices.Contains([]wire.Type{wire.TypeAck, wire.TypeWant, wire.TypeYield, wire.TypeBeat, wire.TypeLinkClose}, t)
}

var large = bytes.Repeat([]byte("0123456789"), 1700)

// serve is the accepting end of the conversation. It reports what it saw on seen.
func serve(t *testing.T, seen chan<- string) string {
	l, err := endpoint(t).ListenWith(t.Context(), xio.ListenConfig{
		Features: 0b110,
		Authenticate: func(ctx context.Context, x *xio.Exchange) (any, error) {
			name, err := x.Receive(ctx)
			return string(name), errors.Join(err, x.Send([]byte("known")))
		},
		Accept: func(_ context.Context, o *xio.Offer) error {
			peer := o.Session.Peer()
			seen <- fmt.Sprintf("%v %s %b", peer.Identity, peer.Data, peer.Features)
			o.Data = []byte("welcome")
			return nil
		},
		Handler: xio.Handler{Message: func(r *xio.Request) {
			seen <- fmt.Sprintf("%s %d %d", r.Header, len(r.Data), r.Len())
			if string(r.Header) == "fail" {
				_ = r.Fail(errors.New("no"))
			} else if r.IsCall() {
				_ = r.Reply(r.Message)
			}
		}},
	}, "tcp://127.0.0.1:0")
	must(t, err)
	return strings.TrimPrefix(l.Addrs()[0], "tcp://")
}

var wantSeen = []string{"alice private 10", "note 0 0", "echo 2 3", "receipt 0 0", "fail 0 0", "echo 1 17000", "resumed 0 0"}

// converse is the dialling end. Its link is cut after the large call.
func converse(t *testing.T, address string, beforeCut func(*xio.Session)) error {
	ctx, ups := t.Context(), make(chan struct{}, 2)
	s, err := endpoint(t).DialWith(ctx, xio.DialConfig{
		Data: []byte("private"), Features: 0b011,
		Authenticate: func(ctx context.Context, x *xio.Exchange) (any, error) {
			_ = x.Send([]byte("alice"))
			return x.Receive(ctx)
		},
		Handler: xio.Handler{Event: func(e xio.Event) {
			if e.Kind == xio.EventUp {
				ups <- struct{}{}
			}
		}},
	}, "tcp://"+address)
	if err != nil {
		return err
	}
	if peer := s.Peer(); string(peer.Data) != "welcome" || peer.Features != 0b010 {
		return fmt.Errorf("the peer is %+v", peer)
	}
	call := func(header string, data ...[]byte) error {
		reply, err := s.Call(ctx, xio.Message{Header: []byte(header), Data: xio.Plain(data...)})
		defer reply.Release()
		if err == nil && (string(reply.Header) != header || !bytes.Equal(reply.Bytes(), bytes.Join(data, nil))) {
			return fmt.Errorf("a wrong reply to %q", header)
		}
		return err
	}
	receipt := make(chan error, 1)
	err = errors.Join(
		s.Send(ctx, xio.Message{Header: []byte("note")}),
		call("echo", []byte("a"), []byte("bc")),
		s.Start(ctx, xio.Message{Header: []byte("receipt")}, xio.Op{OnReceipt: func(err error) { receipt <- err }}),
	)
	if err != nil {
		return err
	}
	err = <-receipt
	if failure, ok := errors.AsType[*xio.RemoteError](call("fail")); !ok || failure.Text != "no" {
		return fmt.Errorf("the failed call gave %w", failure)
	}
	if err = errors.Join(err, call("echo", large)); err != nil {
		return err
	}
	beforeCut(s)
	for range 2 {
		select {
		case <-ups:
		case <-s.Done():
			return s.Err()
		}
	}
	return errors.Join(call("resumed"), s.Close(ctx))
}

func TestRecordedExchangesAreStillAccepted(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.wire")
	if len(files) == 0 {
		t.Fatal("there is no recording")
	}
	for _, file := range files {
		steps := load(t, file)
		t.Run(file+"/as acceptor", func(t *testing.T) {
			seen := make(chan string, 2*len(wantSeen))
			address := serve(t, seen)
			must(t, replay(steps, true, nil, func() (net.Conn, error) { return net.Dial("tcp", address) }))
			for _, want := range wantSeen {
				if got := <-seen; got != want {
					t.Errorf("the server saw %q, want %q", got, want)
				}
			}
		})
		t.Run(file+"/as dialler", func(t *testing.T) {
			l, cut, result := listen(t), make(chan struct{}), make(chan error, 1)
			go func() { result <- replay(steps, false, cut, l.Accept) }()
			must(t, converse(t, l.Addr().String(), func(s *xio.Session) {
				checkNoStreams(t, s)
				close(cut)
			}))
			must(t, <-result)
		})
	}
}

// replay sends one side's frames, each once today's code has sent all that went before it.
func replay(steps []step, dialler bool, cut <-chan struct{}, connect func() (net.Conn, error)) (err error) {
	var conn net.Conn
	var in *bufio.Reader
	link := 0
	for _, s := range steps {
		if s.link != link {
			if conn != nil {
				if cut != nil {
					<-cut
				}
				conn.Close()
			}
			if conn, err = connect(); err != nil {
				return err
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			if _, err := io.WriteString(conn, wire.Magic); err != nil {
				return err
			}
			link, in = s.link, nil
		}
		if s.fromDialler == dialler {
			_, err = conn.Write(s.frame)
		} else if !incidental(s.frame.Type()) {
			if in == nil {
				in = skipMagic(conn)
			}
			err = expect(in, s.frame.Type())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func expect(in io.Reader, want wire.Type) error {
	for {
		f, err := readFrame(in)
		switch {
		case err != nil:
			return fmt.Errorf("waiting for a %v frame: %w", want, err)
		case f.Type() == want:
			return nil
		case !incidental(f.Type()) || f.Type() == wire.TypeLinkClose:
			return fmt.Errorf("got a %v frame (%q), want %v", f.Type(), f.Payload(), want)
		}
	}
}

func skipMagic(conn net.Conn) *bufio.Reader {
	in := bufio.NewReader(conn)
	_, _ = in.Discard(len(wire.Magic)) // the next read reports an error
	return in
}

func readFrame(in io.Reader) (wire.Frame, error) {
	f := make(wire.Frame, wire.PrefixSize)
	if _, err := io.ReadFull(in, f); err != nil {
		return nil, err
	}
	f = append(f, make([]byte, f.Size()-len(f))...)
	_, err := io.ReadFull(in, f[wire.PrefixSize:])
	return f, err
}

func load(t *testing.T, file string) (steps []step) {
	text, err := os.ReadFile(file)
	must(t, err)
	for line := range strings.Lines(string(text)) {
		var s step
		var sender, name string
		_, err := fmt.Sscanf(line, "%s %d %s %x", &sender, &s.link, &name, (*[]byte)(&s.frame))
		must(t, err)
		s.fromDialler = sender == "dialler"
		steps = append(steps, s)
	}
	return steps
}

// TestRecord runs the conversation through a proxy that writes down each frame.
func TestRecord(t *testing.T) {
	if *record == "" {
		t.Skip("give -record FILE to make a recording")
	}
	var mu sync.Mutex
	var out bytes.Buffer
	var current net.Conn
	forward := func(sender string, link int, from, to net.Conn) {
		defer to.Close()
		in := skipMagic(from)
		_, _ = io.WriteString(to, wire.Magic)
		for f, err := readFrame(in); err == nil; f, err = readFrame(in) {
			mu.Lock()
			fmt.Fprintln(&out, sender, link, f.Type(), hex.EncodeToString(f))
			mu.Unlock()
			_, _ = to.Write(f)
		}
	}
	proxy, address := listen(t), serve(t, make(chan string, len(wantSeen)))
	go func() {
		for link := 1; ; link++ {
			dialler, err := proxy.Accept()
			if err != nil {
				return
			}
			acceptor, err := net.Dial("tcp", address)
			if err != nil {
				return
			}
			mu.Lock()
			current = dialler
			mu.Unlock()
			go forward("dialler", link, dialler, acceptor)
			go forward("acceptor", link, acceptor, dialler)
		}
	}()
	must(t, converse(t, proxy.Addr().String(), func(*xio.Session) {
		mu.Lock()
		defer mu.Unlock()
		current.Close()
	}))
	mu.Lock()
	defer mu.Unlock()
	must(t, os.WriteFile(*record, out.Bytes(), 0o644))
}

func endpoint(t *testing.T) *xio.Endpoint {
	e, err := xio.New(xio.Config{})
	must(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
