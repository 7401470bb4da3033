//go:build interop

package interop

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
	"github.com/goxio/goxio/test/rdmalab"
)

// The kernel maps an image on a real OSD, whose place a Go daemon then takes.
func TestKernelClient(t *testing.T) {
	modules := os.Getenv("GOXIO_CEPH_MODULES")
	if modules == "" || !rdmalab.InGuest() {
		t.Skip("run make interop, or scripts/ceph-kernel")
	}
	for _, module := range must(filepath.Glob(modules + "/*")) {
		if got := execute(t, nil, "busybox", "insmod", module); got.status != 0 {
			t.Logf("%s: %s", module, got.errOut) // One for another processor, or loaded already.
		}
	}
	lab := cephlab.Start(t, cephlab.Options{})
	lab.Run(t, "rbd", "create", "--size=16M", "--image-feature=layering", lab.Pool+"/disk")
	conf := must(cephconf.Load(lab.Conf, cephx.Name{}))
	modes := []string{"legacy", "crc", "secure"}
	for _, mode := range modes {
		monitor := must(conf.Monitors())[0][0]
		if mode == "legacy" {
			monitor = lab.MonitorV1
		}
		writeFile(t, "/sys/bus/rbd/add_single_major", fmt.Sprintf("%v name=admin,secret=%s,ms_mode=%s,noshare %s disk -",
			monitor.AddrPort(), must(conf.Key()).Base64(), mode, lab.Pool))
	}

	type request struct {
		conn *messenger.Conn
		data []byte
	}
	requests, addrs := make(chan request, 16), publicAddrsOfOSD(t, lab)
	daemon := newMessenger(t, messenger.Config{Name: entity.OSD(0), Auth: connect(t, lab, "osd.0", nil).Auth(), Dispatcher: messenger.Dispatcher{
		Message: func(in *messenger.Received) {
			if data := in.DataBytes(); len(data) > 0 {
				requests <- request{in.Conn(), bytes.Clone(data)}
			}
		},
	}}, messenger.StatelessServer())
	lab.Kill(t, "osd.0")
	check(t, daemon.Bind(t.Context(), addrs.Strings()...))

	var conns []*messenger.Conn
	for i, mode := range modes {
		block := strings.Repeat(mode, 64<<10)[:64<<10]
		// The write gets no answer, so it lasts as long as the guest.
		check(t, exec.Command("dd", "if="+writeFile(t, filepath.Join(lab.Dir, mode), block), fmt.Sprint("of=/dev/rbd", i), "bs=64k", "oflag=direct").Start())
		select {
		case got := <-requests:
			if v1 := got.conn.Snapshot().Transport == "v1"; string(got.data) != block || v1 != (mode == "legacy") || got.conn.Identity().Name.ID != "admin" {
				t.Fatalf("%s: got %d bytes on %+v", mode, len(got.data), got.conn.Snapshot())
			}
			conns = append(conns, got.conn)
		case <-time.After(patience):
			t.Fatalf("%s: no request came:\n%s", mode, execute(t, nil, "dmesg").out)
		}
	}

	execute(t, nil, "dmesg", "--clear") // It has the death of the real OSD.
	time.Sleep(35 * time.Second)        // Three rounds of keepalives.
	for i, conn := range conns {
		if err := conn.Ping(testContext(t)); err != nil || conn.Err() != nil {
			t.Errorf("%s: %v, %v", modes[i], err, conn.Err())
		}
	}
	if log := execute(t, nil, "dmesg").out; strings.Contains(log, "libceph") {
		t.Errorf("the kernel complains:\n%s", log)
	}
}
