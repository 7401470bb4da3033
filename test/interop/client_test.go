package interop

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/test/cephlab"
)

func TestXioctl(t *testing.T) {
	t.Parallel()
	// As in Ceph's defaults, under which a monitor cuts a new client's first session.
	lab := cephlab.Start(t, cephlab.Options{NoOSD: true, Conf: "auth_allow_insecure_global_id_reclaim = true"})
	binary := build(t, "cmd/xioctl")
	xioctl := func(env string, args ...string) result {
		return execute(t, []string{"CEPH_CONF=" + lab.Conf, "XIO_LOG=", env}, binary, append([]string{"ceph", "--timeout=2m"}, args...)...)
	}
	const plain = "XIO_LOG="
	wantFailure := func(t *testing.T, got result, status int, texts ...string) {
		t.Helper()
		for _, text := range texts {
			if got.status != status || !strings.Contains(got.errOut, text) {
				t.Errorf("got %+v, want status %d and %q", got, status, text)
			}
		}
	}

	for mode, secure := range map[string]bool{"crc": false, "secure": true} {
		t.Run("status in "+mode+" mode", func(t *testing.T) {
			got := xioctl("XIO_LOG=debug", "-c", lab.Conf, "--mode", mode, "status")
			var status struct{ FSID string }
			if err := json.Unmarshal([]byte(got.out), &status); err != nil || got.status != 0 || status.FSID != lab.FSID {
				t.Fatalf("got %+v, %v", got, err)
			}
			if !strings.Contains(got.errOut, fmt.Sprintf(`"secure":%t`, secure)) || strings.Contains(got.errOut, fmt.Sprintf(`"secure":%t`, !secure)) {
				t.Errorf("the log shows another mode:\n%s", got.errOut)
			}
		})
	}
	t.Run("arguments and input", func(t *testing.T) {
		input := writeFile(t, filepath.Join(lab.Dir, "input"), "some\x00bytes")
		for _, words := range [][]string{{"-i", input, "config-key", "set", "k"}, {"osd", "pool", "create", "p", "pg_num=4"}, {"osd", "set", "noout"}} {
			if got := xioctl(plain, words...); got.status != 0 {
				t.Fatalf("%v: %+v", words, got)
			}
		}
		if got := xioctl(plain, "config-key", "get", "k"); got.out != "some\x00bytes" {
			t.Errorf("got %+v", got)
		}
		if got := xioctl(plain, "osd", "dump"); !strings.Contains(got.out, `"pg_num": 4`) || !strings.Contains(got.out, "noout") {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("bad commands", func(t *testing.T) {
		wantFailure(t, xioctl(plain, "config-key", "get", "absent"), 1, "error -2")
		wantFailure(t, xioctl(plain, "stat-us"), 2, "no such command")
		wantFailure(t, xioctl(plain, "pg", "dump"), 1, "no active manager")
		wantFailure(t, xioctl(plain, "tell", "mgr", "version"), 1, "no active manager")
		wantFailure(t, xioctl(plain, "tell", "osd.0", "version"), 1, "osd.0 does not exist")
	})
	t.Run("identity from CEPH_ARGS", func(t *testing.T) {
		keyring := writeFile(t, filepath.Join(lab.Dir, "readonly"), lab.Run(t, "ceph", "auth", "get-or-create", "client.readonly", "mon", "allow r"))
		args := "CEPH_ARGS=--id readonly -k " + keyring
		wantFailure(t, xioctl(args, "osd", "set", "noin"), 1, "error -13")
		for _, got := range []result{xioctl(args, "fsid"), xioctl(args, "osd", "set", "noin", "--id", "admin", "-k", lab.Dir+"/keyring")} {
			if got.status != 0 {
				t.Errorf("got %+v", got)
			}
		}
	})
	t.Run("other ways to the monitors", func(t *testing.T) {
		addrs := must(must(cephconf.Load(lab.Conf, cephx.Name{})).Monitors())[0].String()
		for _, args := range [][]string{
			{"-c", os.DevNull, "-m", addrs, "--keyring", lab.Dir + "/keyring"},
			{"-m", "v1:127.0.0.1", "--mon-host-override", addrs},
			{"-m", "v1:127.0.0.1", "--monmap", lab.Dir + "/monmap"},
		} {
			if got := xioctl(plain, append(args, "fsid", "--format=plain")...); strings.TrimSpace(got.out) != lab.FSID {
				t.Errorf("%v: %+v", args, got)
			}
		}
	})
	t.Run("key that is longer than its cipher's", func(t *testing.T) {
		raw := must(base64.StdEncoding.DecodeString(must(must(cephconf.Load(lab.Conf, cephx.Name{})).Key()).Base64()))
		raw[10] += 16 // The secret's length.
		long := base64.StdEncoding.EncodeToString(append(raw, "sixteen more ..."...))
		keyring := writeFile(t, filepath.Join(lab.Dir, "long"), "[client.long]\nkey = "+long+"\ncaps mon = allow r\n")
		lab.Run(t, "ceph", "auth", "import", "-i", keyring)
		if got := xioctl(plain, "--id", "long", "-k", keyring, "fsid"); got.status != 0 {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("wrong key", func(t *testing.T) {
		for _, kind := range []cephx.KeyType{cephx.AES, cephx.AES256K} {
			keyring := writeFile(t, filepath.Join(lab.Dir, "wrong"), "[client.admin]\nkey = "+cephx.NewKey(kind).Base64())
			wantFailure(t, xioctl("CEPH_KEYRING="+keyring, "status"), 1, "permission denied", "client.admin")
		}
	})
	t.Run("silent monitor", func(t *testing.T) {
		silent := must(net.Listen("tcp", "127.0.0.1:0"))
		defer silent.Close()
		conf := writeFile(t, filepath.Join(lab.Dir, "silent.conf"), fmt.Sprintf("[global]\nmon_host = %v\nkeyring = %s/keyring", silent.Addr(), lab.Dir))
		wantFailure(t, xioctl(plain, "-c", conf, "--timeout=500ms", "status"), 1, "no monitor answered", "timed out after 500ms", silent.Addr().String())
	})
	t.Run("dead monitor", func(t *testing.T) {
		lab.Kill(t, "mon.a")
		wantFailure(t, xioctl(plain, "--timeout=2s", "status"), 1, "timed out after 2s", "connection refused")
	})
}

func TestObjectOnARealOSD(t *testing.T) {
	t.Parallel()
	lab := cephlab.Start(t, cephlab.Options{})
	binary, random := build(t, "examples/cephobject"), rand.NewChaCha8([32]byte{})
	written := map[string]string{}
	roundTrip := func(object string) (retries int) {
		data := make([]byte, 4<<20)
		_, _ = random.Read(data)
		got := execute(t, nil, binary, "-c", lab.Conf, "-timeout=2m", lab.Pool, object, writeFile(t, filepath.Join(lab.Dir, "object"), string(data)))
		if _, err := fmt.Sscanf(got.out, "wrote 4194304 bytes to lab/"+object+" and read them back, with %d retries", &retries); err != nil {
			t.Fatalf("got %+v", got)
		}
		written[object] = string(data)
		return retries
	}
	roundTrip("calm")

	failOneIn := func(n string) {
		for _, daemon := range []string{"osd.0", "mon.a"} {
			lab.Run(t, "ceph", "--admin-daemon", filepath.Join(lab.Dir, "run", daemon+".asok"), "config", "set", "ms_inject_socket_failures", n)
		}
	}
	failOneIn("50")
	retries, objects := 0, 0
	for ; retries < 10; objects++ {
		if objects == 100 {
			t.Fatalf("Ceph injected only %d failures", retries)
		}
		retries += roundTrip(fmt.Sprint("faulty", objects))
	}
	failOneIn("0")
	for object, data := range written {
		if lab.Run(t, "rados", "-p", lab.Pool, "get", object, "-") != data {
			t.Errorf("rados reads other bytes from %s", object)
		}
	}
	t.Logf("%d objects came through %d injected failures", objects, retries)
}
