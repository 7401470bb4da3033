//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/monclient"
	"github.com/goxio/goxio/test/cephlab"
	"github.com/goxio/goxio/xio"
)

// A meter is a network that counts the bytes of its dials.
type meter struct {
	net.ListenConfig
	read, written atomic.Int64
}

type metered struct {
	net.Conn
	*meter
}

func (m *meter) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return metered{c, m}, nil
}

func (m metered) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	m.read.Add(int64(n))
	return n, err
}

func (m metered) Write(p []byte) (int, error) {
	m.written.Add(int64(len(p)))
	return m.Conn.Write(p)
}

// askOSD sends an OSD a long command with a long answer, as another OSD with the given options.
// It returns by how much each has shrunk on the wire.
func askOSD(t *testing.T, lab *cephlab.Lab, options ...string) (out, in float64) {
	text := string(must(os.ReadFile(lab.Conf))) + "[osd.0]\n" + strings.Join(options, "\n")
	conf := must(cephconf.Parse([]byte(text), lab.Conf, must(cephx.ParseName("osd.0"))))
	mon := must(monclient.Connect(testContext(t), must(monclient.NewConfig(conf))))
	defer mon.Close()
	network := new(meter)
	endpoint := must(xio.New(xio.Config{Network: network}))
	defer endpoint.Close()
	m := newMessenger(t, messenger.Config{Name: entity.OSD(7), Auth: mon.Auth(), Endpoint: endpoint}, messenger.LosslessPeer())
	defer m.Close()
	// Not the public port, whose throttle aborts the OSD when a message is larger than its frame.
	conn, err := m.Connect(testContext(t), messenger.Peer{Name: entity.OSD(0), Addrs: addrsOfOSD(t, lab, "cluster_addrs")})
	check(t, err)
	front := denc.Encode(func(e *denc.Encoder) {
		e.Zeros(16)
		e.U32(1)
		e.Text(`{"prefix":` + strings.Repeat(" ", 100_000) + `"get_command_descriptions"}`)
	})
	read, written := network.read.Load(), network.written.Load()
	reply, err := conn.Call(testContext(t), messenger.Message{Type: typeCommand, Version: 1, Front: front})
	check(t, err)
	defer reply.Release()
	if text := string(reply.DataBytes()); !json.Valid([]byte(text)) || !strings.Contains(text, "dump_ops_in_flight") {
		t.Fatalf("got %q", text)
	}
	return float64(len(front)) / float64(network.written.Load()-written), float64(len(reply.DataBytes())) / float64(network.read.Load()-read)
}

func TestCompressionWithARealOSD(t *testing.T) {
	t.Parallel()
	methods := []string{"snappy", "zstd", "zlib", "lz4"}
	switch version := execute(t, nil, "ceph", "--version").out; {
	case strings.Contains(version, "version 16."):
		t.Skip("Ceph 16 does not compress: run make interop")
	case !strings.Contains(version, "version 18."):
		methods = methods[:2] // Debian's later builds cannot load the other two, and abort on such a frame.
	}
	lab := cephlab.Start(t, cephlab.Options{Conf: "ms_osd_compress_mode = force\nms_compress_secure = true\nms_osd_compression_algorithm = snappy zlib zstd lz4"})
	for _, method := range methods {
		for _, mode := range []string{"crc", "secure"} {
			out, in := askOSD(t, lab, "ms_osd_compression_algorithm="+method, "ms_cluster_mode="+mode)
			if t.Logf("%s in %s mode: %.1f times smaller to the OSD, %.1f times from it", method, mode, out, in); out < 2 || in < 2 {
				t.Fail()
			}
		}
	}
	if out, in := askOSD(t, lab, "ms_osd_compress_mode=none"); out > 1 || in > 1 {
		t.Errorf("without compression, %.1f and %.1f times smaller", out, in)
	}
}

// From Ceph 18 on, the option leaves out the CRCs of msgr2's handshake too.
func TestClusterWithoutDataCRCs(t *testing.T) {
	t.Parallel()
	lab := cephlab.Start(t, cephlab.Options{Conf: "ms_crc_data = false"})
	mon := connect(t, lab, "client.admin", nil)
	for _, addr := range publicAddrsOfOSD(t, lab) {
		m := newMessenger(t, messenger.Config{Name: entity.Client(entity.Unnumbered), Auth: mon.Auth()}, messenger.LossyClient())
		conn, err := m.Connect(testContext(t), messenger.Peer{Name: entity.OSD(0), Addrs: entity.AddrVec{addr}})
		check(t, err)
		reply, err := conn.Call(testContext(t), messenger.Message{Type: typeCommand, Version: 1, Front: denc.Encode(func(e *denc.Encoder) {
			e.Zeros(16)
			e.U32(1)
			e.Text(`{"prefix":"version"}`)
		})})
		check(t, err)
		if !strings.Contains(string(reply.DataBytes()), "version") {
			t.Errorf("%v: got %q", addr, reply.DataBytes())
		}
		reply.Release()
	}
}
