package cephconf_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/test/cephlab"
)

const sampleKey = "AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw=="

// asInCeph maps a file to the value of its option keyring, for client.admin in the cluster lab.
var asInCeph = map[string]string{
	"[global]\nkeyring = a b  ; c\n":                                                       "a b",
	"[global] # c\n\t keyring=a#b\n":                                                       "a",
	"[global]\n" + `keyring = a\#b\;c\\d\"e` + "\n":                                        `a#b;c\d"e`,
	"[global]\nkeyring = \" a\\\"b \" # c\n":                                               `a"b`,
	"[global]\nkeyring = 'a'\n":                                                            "a",
	"[global]\nkeyring = a\"b\"=[c]\n":                                                     `a"b"=[c]`,
	"[global]\r\nkeyring = a\\\r\n  b\r\n":                                                 "a  b",
	"[global]\rkeyring = a\r":                                                              "a",
	"[global]\n# c \\\nkeyring = a\n":                                                      "a",
	"[global]\nkeyring = a\n[osd]\n[global]\nkeyring = b\n":                                "b",
	"keyring = a\n":                                                                        "a",
	"[client.admin]\nkeyring=c\n[client]\nkeyring=b\n[global]\nkeyring=a\n":                "c",
	"[client.other]\nkeyring=c\n[client]\nkeyring=b\n[global]\nkeyring=a\n":                "b",
	"[client]\nkeyring=\n[global]\nkeyring=a\n":                                            "",
	"[Client]\nkeyring=c\n[client]\nKeyring=b\n[global]\nkeyring=a\n":                      "a",
	"[global]\nkeyring = $cluster/$name/${id}x/$type/$names/$Name/$\n":                     "lab/client.admin/adminx/client/$names/$Name/$",
	"[global]\nkeyring=a\n[cl\\ient.\\\nadmin]\nkeyring=b\n[client.admin\\]]\nkeyring=c\n": "b",
	"[global]\nkeyring = $run_dir/$osd_data\nrun  \t dir = /$id\n":                         "/admin//var/lib/ceph/osd/lab-admin",
}

// beyondCeph holds files that Ceph refuses or ignores, though they can mean only one thing.
var beyondCeph = map[string]string{
	"\ufeff[global]\nkeyring = a\n":                "a",
	"[global]\nkeyring = a":                        "a",
	"[global]\n# caf\xe9\nkeyring = a\n":           "a",
	"[global]\nkeyring = $run_dir\nrun-dir = /a\n": "/a",
}

func get(text, option string) (string, error) {
	c, err := cephconf.Parse([]byte(text), "lab.conf", cephx.Name{})
	if err != nil {
		return "", err
	}
	if option == "mon_host" {
		monitors, err := c.Monitors()
		return fmt.Sprint(monitors), err
	}
	return c.Get(option)
}

func TestValues(t *testing.T) {
	for _, files := range []map[string]string{asInCeph, beyondCeph} {
		for text, want := range files {
			if got, err := get(text, "keyring"); err != nil || got != want {
				t.Errorf("%q: got %q, %v", text, got, err)
			}
		}
	}
}

func TestCephConfAgrees(t *testing.T) {
	cephlab.Require(t, "ceph-conf")
	path := filepath.Join(t.TempDir(), "lab.conf")
	for text, want := range asInCeph {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		out, err := exec.Command("ceph-conf", "-c", path, "--show-config-value", "keyring").Output()
		if got := strings.TrimSuffix(string(out), "\n"); err != nil || got != want {
			t.Errorf("%q: ceph-conf says %q, %v", text, got, err)
		}
	}
}

func TestMonHost(t *testing.T) {
	for list, want := range map[string]string{
		"192.0.2.1":                                      "[v2:192.0.2.1:3300]",
		"192.0.2.1:6789, v1:192.0.2.2":                   "[v1:192.0.2.1:6789 v1:192.0.2.2:6789]",
		"192.0.2.1:7000, 192.0.2.2\\;mon3":               "[v2:192.0.2.1:7000 v2:192.0.2.2:3300 v2:mon3:3300]",
		"v2:192.0.2.1:6789 any:192.0.2.2:7 v2:192.0.2.3": "[v2:192.0.2.1:6789 v2:192.0.2.2:7 v2:192.0.2.3:3300]",
		"[v2:192.0.2.1:1/0,v1:192.0.2.1:2/0] [v1:192.0.2.2:2, v2:192.0.2.2:1]": "[v2:192.0.2.1:1 v2:192.0.2.2:1]",
		"2001:db8::1,[2001:db8::2],[2001:db8::3]:7,v2:[2001:db8::4]:7":         "[v2:[2001:db8::1]:3300 v2:[2001:db8::2]:3300 v2:[2001:db8::3]:7 v2:[2001:db8::4]:7]",
		"[v2:[2001:db8::1]:1,v2:192.0.2.1:1]":                                  "[[v2:[2001:db8::1]:1,v2:192.0.2.1:1]]",
		"a.example:6789,b.example:3301,b.example:3301,":                        "[v1:a.example:6789 v2:b.example:3301]",
		"\n[mon.a]\nmon addr = 192.0.2.1\n[mon.b]\nmon addr = 192.0.2.2:1":     "[v2:192.0.2.1:3300 v2:192.0.2.2:1]",
	} {
		if got, err := get("[global]\nmon-host = "+list, "mon_host"); err != nil || got != want {
			t.Errorf("%q: got %s, %v", list, got, err)
		}
	}
}

func TestErrorsNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"[global]\n\nmon_host = [v2:192.0.2.1:1": "lab.conf:3: mon_host: the brackets do not match",
		"[global]\nmon_host = 192.0.2.300":       `lab.conf:2: mon_host: "192.0.2.300": "192.0.2.300" is neither`,
		"[global]\nmon_host = tcp://a:1":         `lab.conf:2: mon_host: "tcp://a:1" is a URI`,
		"[global]\nmon_host = a\nmon-host = b":   "lab.conf:3: mon-host contradicts line 2",
		"[global]\nmon_host = $a\na = $mon_host": "refer to each other",
		"[Global]\nmon_host = a":                 "mon_host is not set (line 2 has mon_host in [Global]",
		"[global]\nmon_host: a":                  "lab.conf:2: want NAME = VALUE",
		"[global]\nmon\u00a0host = a":            "lab.conf:2: the option's name holds the character U+00A0",
		"[global]\nmon_host = \"a":               "lab.conf:2: the closing quote is missing",
		"[global]\nmon_host = \"a\" b":           "lab.conf:2: text follows the closing quote",
		"[global]\nmon_host = \"a;b\"":           "lab.conf:2: ; starts a comment even inside quotes",
		"[global\n":                              "lab.conf:1: the section's name has no closing ]",
		"mon_host = a\n[global]\n":               "lab.conf:1: a setting comes before",
		"\xff\xfe[\x00":                          "UTF-16",
	} {
		if _, err := get(text, "mon_host"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestLoadFollowsTheEnvironment(t *testing.T) {
	t.Setenv("CEPH_CONF", "testdata/absent.conf, testdata/$cluster.conf")
	t.Setenv("CEPH_KEYRING", "")
	t.Setenv("CEPH_ARGS", "")
	load := func(name cephx.Name) (*cephconf.Config, cephx.Key, error) {
		c, err := cephconf.Load("", name)
		if err != nil {
			t.Fatal(err)
		}
		key, err := c.Key()
		return c, key, err
	}
	c, key, err := load(cephx.Name{})
	if err != nil || key.Base64() != sampleKey {
		t.Errorf("client.admin: %v", err)
	}
	if id, err := c.FSID(); err != nil || id.String() != "01234567-89ab-cdef-0123-456789abcdef" {
		t.Errorf("fsid %v, %v", id, err)
	}
	if modes, err := c.Choices("ms mon-client_mode", "crc", "secure"); err != nil || fmt.Sprint(modes) != "[secure crc]" {
		t.Errorf("modes %v, %v", modes, err)
	}
	if _, key, err := load(cephx.Name{Type: entity.TypeOSD, ID: "0"}); err != nil || key.Type() != cephx.AES256K {
		t.Errorf("osd.0: %v, %v", key, err)
	}
	if _, _, err := load(cephx.Name{Type: entity.TypeClient, ID: "backup"}); fmt.Sprint(err) != "testdata/ceph.keyring has no key for client.backup" {
		t.Errorf("client.backup: %v", err)
	}
	t.Setenv("CEPH_KEYRING", "testdata/$name")
	if _, _, err := load(cephx.Name{}); fmt.Sprint(err) != "no keyring for client.admin: file does not exist: testdata/client.admin" {
		t.Errorf("CEPH_KEYRING: %v", err)
	}
}

func TestKeyOutsideAKeyring(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(sampleKey+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{"key = " + sampleKey, "keyfile = " + path} {
		c, err := cephconf.Parse([]byte(line), "ceph.conf", cephx.Name{})
		if err != nil {
			t.Fatal(err)
		}
		if key, err := c.Key(); err != nil || key.Base64() != sampleKey {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestKeyring(t *testing.T) {
	keyring, err := cephconf.LoadKeyring("testdata/ceph.keyring")
	if caps := keyring[cephx.Name{Type: entity.TypeClient, ID: "admin"}].Caps; err != nil || caps["osd"] != `allow command "pg stat", allow r` {
		t.Errorf("got %v, %v", caps, err)
	}
	for text, want := range map[string]string{
		"[client.a]\nkey = " + sampleKey[:20]: "k:2: client.a: key is cut short",
		"[client.a]\nkey = !" + sampleKey:     "k:2: client.a: key is not base64",
		"[client.a]\n" + sampleKey:            "k:2: client.a: want key = KEY",
		"[admin]\nkey = " + sampleKey:         `k:2: entity name "admin"`,
	} {
		_, err := cephconf.ParseKeyring([]byte(text), "k")
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), sampleKey[:8]) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func addSample(f *testing.F, path string) {
	data, err := os.ReadFile(path)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(data))
}

func FuzzConfig(f *testing.F) {
	addSample(f, "testdata/ceph.conf")
	for text := range asInCeph {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, option := range []string{"keyring", "mon_host"} {
			if _, err := get(text, option); err != nil && !strings.HasPrefix(err.Error(), "lab.conf:") {
				t.Fatalf("the error does not name the file: %v", err)
			}
		}
	})
}

func FuzzKeyring(f *testing.F) {
	addSample(f, "testdata/ceph.keyring")
	f.Fuzz(func(t *testing.T, text string) {
		keyring, _ := cephconf.ParseKeyring([]byte(text), "keyring")
		for name, entry := range keyring {
			if _, err := cephx.ParseKey(entry.Key.Base64()); err != nil && entry.Key.Type() != 0 {
				t.Fatalf("%v has a bad key: %v", name, err)
			}
		}
	})
}

func TestSafeguardInTheWrongCaseIsAnError(t *testing.T) {
	c, err := cephconf.Parse([]byte("[global]\nFSID = 1\nMs Mon Client Mode = secure\n[osd]\nAUTH_CLIENT_REQUIRED = none\n"), "ceph.conf", cephx.Name{})
	if err != nil {
		t.Fatal(err)
	}
	_, badFSID := c.FSID()
	_, badMode := c.Choices("ms_mon_client_mode", "secure")
	for want, err := range map[string]error{"ceph.conf:2: Ceph ignores FSID": badFSID, "write ms_mon_client_mode": badMode} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := c.Choices("auth_client_required", "none"); err != nil {
		t.Errorf("another entity's line gave %v", err)
	}
}
