package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/test/cephlab"
	"github.com/goxio/goxio/xio"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A tap is a network that records every byte in both directions.
type tap struct {
	net.ListenConfig
	mu   sync.Mutex
	seen []byte
}

type tapped struct {
	net.Conn
	tap *tap
}

func (t *tap) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return tapped{conn, t}, nil
}

func (t *tap) record(p []byte) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen = append(t.seen, p...)
	return t.seen
}

func (c tapped) Write(p []byte) (int, error) {
	c.tap.record(p)
	return c.Conn.Write(p)
}

func (c tapped) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.tap.record(p[:n])
	return n, err
}

const marker = "in the clear "

var contents = bytes.Repeat([]byte(marker), 5000)

func connect(ctx context.Context, t *testing.T, conf string) (*client, *tap) {
	wire := new(tap)
	endpoint := must(xio.New(xio.Config{Network: wire}))
	mon := must(monclient.Open(ctx, conf, cephx.Name{}))
	c := must(newClient(mon, endpoint))
	t.Cleanup(func() {
		c.messenger.Close()
		mon.Close()
		endpoint.Close()
	})
	return c, wire
}

func (c *client) roundTrip(ctx context.Context, pool, object string) error {
	if _, err := c.do(ctx, pool, object, op{code: opWriteFull, length: len(contents), data: contents}); err != nil {
		return err
	}
	back, err := c.do(ctx, pool, object, op{code: opRead, length: len(contents)})
	if err == nil && !bytes.Equal(back, contents) {
		return errors.New("other bytes came back")
	}
	return err
}

// objectOn returns the name of an object whose primary is the given OSD.
func (c *client) objectOn(ctx context.Context, pool string, osd int64) string {
	for i := 0; ; i++ {
		if at := must(locate(ctx, c.mon, pool, fmt.Sprint("object", i))); at.osd.Name.Num == osd {
			return at.object
		}
	}
}

func TestOnACephCluster(t *testing.T) {
	t.Setenv("CEPH_ARGS", "")
	t.Setenv("CEPH_KEYRING", "")
	lab := cephlab.Start(t, cephlab.Options{OSDs: 3, Conf: "[osd.2]\nms_service_mode = crc"})
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	admin, _ := connect(ctx, t, lab.Conf)
	command := func(prefix string, args map[string]any) {
		must(admin.mon.Command(ctx, monclient.Command{Prefix: prefix, Args: args}))
	}
	secure := filepath.Join(lab.Dir, "secure.conf")
	if err := os.WriteFile(secure, append(must(os.ReadFile(lab.Conf)), "[client]\nms_client_mode = secure\n"...), 0o600); err != nil {
		t.Fatal(err)
	}

	for _, source := range []string{"nowhere", secure, "CEPH_ARGS", "the monitors' configuration"} {
		t.Run("secure mode from "+filepath.Base(source), func(t *testing.T) {
			conf := lab.Conf
			switch source {
			case secure:
				conf = secure
			case "CEPH_ARGS":
				t.Setenv("CEPH_ARGS", "--ms-client-mode secure")
			case "the monitors' configuration":
				command("config set", map[string]any{"who": "client", "name": "ms_client_mode", "value": "secure"})
				defer command("config rm", map[string]any{"who": "client", "name": "ms_client_mode"})
			}
			c, wire := connect(ctx, t, conf)
			if err := c.roundTrip(ctx, lab.Pool, c.objectOn(ctx, lab.Pool, 1)); err != nil {
				t.Fatal(err)
			}
			err := c.roundTrip(ctx, lab.Pool, c.objectOn(ctx, lab.Pool, 2))
			seen := wire.record(nil)
			exposed := bytes.Contains(seen, []byte(marker))
			if source == "nowhere" { // The tap would show it.
				if err != nil || !exposed {
					t.Errorf("got %v, and plain bytes: %t", err, exposed)
				}
				return
			}
			if exposed || len(seen) < 2*len(contents) {
				t.Errorf("%d bytes crossed the socket, plain ones among them: %t", len(seen), exposed)
			}
			if !errors.Is(err, cephx.ErrDenied) || !strings.Contains(err.Error(), "ms_client_mode = secure, from "+source) {
				t.Errorf("an OSD that offers only crc mode: %v", err)
			}
		})
	}

	c, _ := connect(ctx, t, lab.Conf)
	command("osd erasure-code-profile set", map[string]any{"name": "three", "profile": []string{"k=2", "m=1", "crush-failure-domain=osd"}})
	command("osd pool create", map[string]any{"pool": "coded", "pg_num": 1, "pool_type": "erasure", "erasure_code_profile": "three"})
	first := must(locate(ctx, c.mon, "coded", "object"))
	t.Run("erasure-coded pool", func(t *testing.T) {
		if err := c.roundTrip(ctx, "coded", "object"); err != nil || lab.Run(t, "rados", "-p", "coded", "get", "object", "-") != string(contents) {
			t.Errorf("got %v, or rados reads other bytes", err)
		}
	})
	t.Run("backoff, and a primary that is not the first shard", func(t *testing.T) {
		command("osd pool set", map[string]any{"pool": "coded", "var": "min_size", "val": "3"})
		lab.Kill(t, first.osd.Name.String())
		command("osd down", map[string]any{"ids": []string{first.osd.Name.String()}})
		for err := error(nil); !errors.Is(err, errBackoff); {
			brief, cancel := context.WithTimeout(ctx, time.Second)
			err = c.roundTrip(brief, "coded", "object")
			if cancel(); err == nil || ctx.Err() != nil {
				t.Fatalf("below min_size: %v", err)
			}
		}
		command("osd pool set", map[string]any{"pool": "coded", "var": "min_size", "val": "2"})
		if err := c.roundTrip(ctx, "coded", "object"); err != nil || must(locate(ctx, c.mon, "coded", "object")).shard < 1 {
			t.Errorf("got %v, or the first shard", err)
		}
	})
}
