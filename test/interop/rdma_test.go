//go:build interop

package interop

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/cephrdma"
	"github.com/goxio/goxio/internal/transport/tcp"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
	"github.com/goxio/goxio/test/rdmalab"
)

// guestHost is the address of the guest's second device.
const guestHost = "192.0.2.2"

// requireRDMA also checks, when the test ends, that it has left no verbs object behind.
func requireRDMA(t *testing.T) (lab *rdmalab.Lab, programs string) {
	if programs = os.Getenv("GOXIO_RDMA_PROGRAMS"); programs == "" || !rdmalab.InGuest() {
		t.Skip("run make interop, or scripts/ceph-rdma")
	}
	return rdmalab.Guest(t), programs
}

func packets(device, counter string) int {
	text := must(os.ReadFile(filepath.Join("/sys/class/infiniband", device, "ports/1/hw_counters", counter)))
	return must(strconv.Atoi(strings.TrimSpace(string(text))))
}

// Ceph's pools are far smaller than its defaults, which would take all of the guest's memory.
const rdmaConf = `ms_type = async+rdma
ms_async_rdma_device_name = rxe1
ms_async_rdma_gid_idx = 1
ms_async_rdma_buffer_size = 32K
ms_async_rdma_send_buffers = 256
ms_async_rdma_receive_buffers = 1024
ms_async_rdma_receive_queue_len = 512
ms_async_rdma_polling_us = 0
`

func TestRDMAStackAgainstCeph(t *testing.T) {
	t.Run("tcp", func(t *testing.T) { testRDMAStack(t, "", "rxe0", 1024) })
	// Without a source address, rdma_cm puts both ends on the server's device.
	t.Run("cm", func(t *testing.T) {
		testRDMAStack(t, "ms_async_rdma_cm = true\nms_async_rdma_type = iwarp", "rxe1", 4096)
	})
}

func testRDMAStack(t *testing.T, mode, device string, mtu int) {
	_, programs := requireRDMA(t)
	t.Setenv("RDMAV_FORK_SAFE", "1")
	lab := cephlab.Start(t, cephlab.Options{Host: guestHost, Conf: rdmaConf + mode})
	ownDevice := "--ms_async_rdma_device_name=" + device
	run := func(options, program string, args ...string) result {
		env := []string{"CEPH_CONF=" + lab.Conf, "CEPH_ARGS=" + ownDevice + " " + options}
		return execute(t, env, filepath.Join(programs, program), args...)
	}
	content := transporttest.Noise(4 << 20)
	file := writeFile(t, filepath.Join(lab.Dir, "content"), string(content))

	t.Run("commands", func(t *testing.T) {
		for words, want := range map[string]string{
			"status": lab.FSID, "status -m " + lab.MonitorV1.String(): lab.FSID, "tell osd.0 version": `"release"`,
		} {
			if got := run("", "xioctl", strings.Fields("ceph --timeout 2m "+words)...); got.status != 0 || !strings.Contains(got.out, want) {
				t.Errorf("%s: got %+v", words, got)
			}
		}
	})

	t.Run("object", func(t *testing.T) {
		sent, received := packets(device, "sent_pkts"), packets(device, "rcvd_pkts")
		if got := run("", "cephobject", lab.Pool, "object", file); got.status != 0 || !strings.Contains(got.out, "with 0 retries") {
			t.Fatalf("got %+v", got)
		}
		sent, received = packets(device, "sent_pkts")-sent, packets(device, "rcvd_pkts")-received
		if t.Logf("%s sent %d packets and received %d", device, sent, received); min(sent, received) < len(content)/mtu {
			t.Error("those are too few to have carried the object")
		}
		if lab.Run(t, "rados", "-p", lab.Pool, "get", "object", file+".back"); !bytes.Equal(must(os.ReadFile(file+".back")), content) {
			t.Error("rados read other bytes")
		}
	})

	t.Run("mismatches", func(t *testing.T) {
		for options, want := range map[string]string{
			"--ms_async_rdma_buffer_size=1K":   "sent more at once than ms_async_rdma_buffer_size = 1024",
			"--ms_async_rdma_buffer_size=128K": "takes less at once than ms_async_rdma_buffer_size = 131072",
		} {
			if got := run(options, "cephobject", "-timeout", "15s", lab.Pool, "other", file); got.status != 1 || !strings.Contains(got.errOut, want) {
				t.Errorf("%s: got %+v", options, got)
			}
		}
	})

	t.Run("server", func(t *testing.T) {
		addrs := publicAddrsOfOSD(t, lab)
		t.Setenv("CEPH_ARGS", ownDevice)
		inputs := make(chan []byte, 16)
		daemon := newMessenger(t, messenger.Config{Name: entity.OSD(0), Auth: connect(t, lab, "osd.0", nil).Auth(), Dispatcher: messenger.Dispatcher{
			Message: func(in *messenger.Received) {
				if data := in.DataBytes(); len(data) > 0 {
					inputs <- bytes.Clone(data)
				}
				if in.Type == typeCommand {
					_ = answerWhoAmI(in) // If it fails, so does the tool.
				}
			},
		}}, messenger.StatelessServer())
		lab.Run(t, "ceph", "osd", "set", "nodown")
		lab.Kill(t, "osd.0")
		check(t, daemon.Bind(t.Context(), addrs.Strings()...))
		if got := lab.Run(t, "ceph", "tell", "osd.0", "whoami", "-i", file); got != "client.admin: allow *\n" || len(inputs) == 0 || !bytes.Equal(<-inputs, content) {
			t.Errorf("ceph tell printed %q, or its input did not arrive whole", got)
		}
	})
}

func TestRDMAStackKeepsTheContractOfTransports(t *testing.T) {
	lab, _ := requireRDMA(t)
	check(t, must(lab.Provider.Open(func(verbs.Event) {})).Close()) // librdmacm keeps descriptors from its first use on.
	for _, cm := range []bool{false, true} {
		t.Run(fmt.Sprint("cm=", cm), func(t *testing.T) {
			transporttest.Run(t, func() transport.Transport {
				return must(cephrdma.New(cephrdma.Config{Options: cephrdma.Options{CM: cm, Device: "rxe1", GIDIndex: 1, BufferSize: 16 << 10, ReceiveBuffers: 16}, TCP: tcp.New()}))
			}, "tcp://"+guestHost+":0")
		})
	}
}

func TestRDMAStackBetweenMessengers(t *testing.T) {
	lab, _ := requireRDMA(t)
	stacks := []cephx.RDMA{{CM: true}}
	if !lab.Profile.IWARP {
		stacks = append(stacks, cephx.RDMA{GIDIndex: 1})
	}
	content := transporttest.Noise(4 << 20)
	for _, stack := range stacks {
		server := newMessenger(t, messenger.Config{Name: entity.OSD(0), CephRDMA: &stack, AllowUnauthenticated: true, Dispatcher: messenger.Dispatcher{
			Message: func(in *messenger.Received) { _ = in.Reply(messenger.Message{Data: in.Data}) }, // If it fails, so does the call.
		}}, messenger.StatelessServer())
		check(t, server.Bind(t.Context(), "v2:"+guestHost+":0", "v1:"+guestHost+":0"))
		for _, addr := range server.Addrs() {
			before := lab.Counts().SentBytes
			client := newMessenger(t, messenger.Config{Name: entity.Client(1), CephRDMA: &stack}, messenger.LossyClient())
			conn, err := client.Connect(testContext(t), messenger.Peer{Name: entity.OSD(0), Addrs: entity.AddrVec{addr}})
			check(t, err)
			reply, err := conn.Call(testContext(t), messenger.Message{Data: []mempool.Segment{{Bytes: content}}})
			check(t, err)
			if sent := lab.Counts().SentBytes - before; !bytes.Equal(reply.DataBytes(), content) || sent < 2*int64(len(content)) {
				t.Errorf("%+v at %v: the echo differs, or %d bytes of SENDs did not carry it", stack, addr, sent)
			}
			reply.Release()
		}
	}
}
