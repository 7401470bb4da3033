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

// inDirectory moves to a new directory with the given files, and clears Ceph's variables.
func inDirectory(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for _, variable := range []string{"CEPH_ARGS", "CEPH_CONF", "CEPH_KEYRING"} {
		t.Setenv(variable, "")
		os.Unsetenv(variable)
	}
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// The option mon_host shows which file, entity and cluster were chosen.
var argsFiles = map[string]string{
	"lab.conf":   "[global]\nmon_host = $cluster/$name\n[client.ro]\nmon_host = read-only\n",
	"other.conf": "[global]\nmon_host = $cluster/$name\n",
	"empty.conf": "[global]\n",
}

var argsAsInCeph = map[string]string{
	"":                                      "ceph/client.admin",
	"--id ro":                               "read-only",
	"  --user=ro  ":                         "read-only",
	"-n osd.1":                              "ceph/osd.1",
	"--name=osd.1 --id 2":                   "ceph/osd.2",
	"--id ro --name mds.a":                  "ceph/mds.a",
	"--id client.x":                         "ceph/client.client.x",
	"-c other.conf":                         "other/client.admin",
	"--conf=absent.conf,other.conf":         "other/client.admin",
	"--cluster other -c $cluster.conf":      "other/client.admin",
	"--cluster third":                       "third/client.admin",
	"-m a":                                  "a",
	"--mon-host a --mon_host=b=c":           "b=c",
	"--mon-host=":                           "",
	"--log-to-stderr --debug-ms 0 -m $id":   "admin",
	"--default-mon-host=a":                  "ceph/client.admin",
	"-c empty.conf --default-mon-host=a":    "a",
	"--no-mon-config --no-ms-crc-data -m a": "a",
}

func TestCephArgs(t *testing.T) {
	inDirectory(t, argsFiles)
	t.Setenv("CEPH_CONF", "lab.conf")
	for args, want := range argsAsInCeph {
		t.Setenv("CEPH_ARGS", args)
		c, err := cephconf.Load("", cephx.Name{})
		if err != nil {
			t.Fatalf("%q: %v", args, err)
		}
		if got, err := c.Get("mon_host"); err != nil || got != want {
			t.Errorf("%q: got %q, %v", args, got, err)
		}
	}
}

func TestCephConfAgreesOnArgs(t *testing.T) {
	cephlab.Require(t, "ceph-conf")
	inDirectory(t, argsFiles)
	dir, _ := filepath.Abs(".")
	t.Setenv("CEPH_CONF", dir+"/lab.conf")
	// A Ceph under scripts/interop has another working directory.
	absolute := strings.NewReplacer("other.conf", dir+"/other.conf", "empty.conf", dir+"/empty.conf", "$cluster.conf", dir+"/$cluster.conf")
	for args, want := range argsAsInCeph {
		t.Setenv("CEPH_ARGS", absolute.Replace(args))
		out, err := exec.Command("ceph-conf", "--show-config-value", "mon_host").Output()
		if got := strings.TrimSuffix(string(out), "\n"); err != nil || got != want {
			t.Errorf("%q: ceph-conf says %q, %v", args, got, err)
		}
	}
}

func TestCallerOverridesCephArgs(t *testing.T) {
	inDirectory(t, argsFiles)
	t.Setenv("CEPH_ARGS", "--id ro -c lab.conf --debug-ms 5 --no-ms-crc-data --log-to-stderr")
	c, err := cephconf.Load("other.conf", cephx.Name{Type: entity.TypeOSD, ID: "3"})
	if err != nil {
		t.Fatal(err)
	}
	for option, want := range map[string]string{"mon_host": "other/osd.3", "debug_ms": "5", "ms_crc_data": "false", "log_to_stderr": "true"} {
		if got, _ := c.Get(option); got != want {
			t.Errorf("%s is %q", option, got)
		}
	}
	c, rest, err := cephconf.LoadArgs(strings.Fields("get --id=rw -x --size 3 --ms-client-mode secure -- --id z"))
	if err != nil || c.Name().ID != "rw" || fmt.Sprint(rest) != "[get -x --size 3 -- --id z]" {
		t.Errorf("got %v, %v, %v", c, rest, err)
	}
}

func TestBadCephArgs(t *testing.T) {
	inDirectory(t, argsFiles)
	for args, want := range map[string]string{
		"--id":                                  "CEPH_ARGS: --id needs a value",
		"--name admin":                          `CEPH_ARGS: entity name "admin"`,
		"--ID ro":                               "CEPH_ARGS: Ceph ignores --ID",
		"id ro":                                 "CEPH_ARGS: a word belongs to no option",
		"--ms-client-mode 'secure crc'":         "CEPH_ARGS: a word belongs to no option",
		"--log-to-stderr --id a " + sampleKey:   "CEPH_ARGS: a word belongs to no option",
		"-c absent.conf --mon-host=192.0.2.1":   "no Ceph configuration",
		"--cluster goxio-absent --id=ro -k key": "no Ceph configuration",
	} {
		t.Setenv("CEPH_ARGS", args)
		if _, err := cephconf.Load("", cephx.Name{}); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), sampleKey[:8]) {
			t.Errorf("%q: got %v", args, err)
		}
	}
}

func TestFlagsCanStandInForTheFile(t *testing.T) {
	inDirectory(t, nil)
	for _, args := range []string{"--cluster goxio-absent -m 192.0.2.1", "--no-config-file --mon-host-override=192.0.2.1"} {
		c, _, err := cephconf.LoadArgs(strings.Fields(args))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := c.Monitors(); fmt.Sprint(got) != "[v2:192.0.2.1:3300]" {
			t.Errorf("%q: got %v, %v", args, got, err)
		}
	}
}

func TestWhichKeyIsTaken(t *testing.T) {
	keys, files := map[string]string{}, map[string]string{"stranger": "[client.x]\nkey = " + sampleKey, "junk": "junk\n"}
	for _, name := range []string{"a", "b", "c"} {
		key := cephx.NewKey(cephx.AES).Base64()
		keys[key], files[name], files[name+".key"] = name, "[client.admin]\nkey = "+key, key
	}
	files["mixed"] = "[client.none]\nkey = AAAAAAAAAAAAAAAA\n" + files["a"] + "\n[client.bad]\nkey = !\n"
	inDirectory(t, files)
	if err := os.Symlink("loop", "loop"); err != nil { // Not even root can open it.
		t.Fatal(err)
	}
	for _, c := range []struct{ file, env, args, want string }{
		{file: "keyring = a", env: "b", want: "b"},
		{file: "keyring = a", env: "b", args: "-k c", want: "c"},
		{file: "key = " + files["a.key"], args: "-k c", want: "a"},
		{file: "key = " + files["a.key"], args: "-K c.key", want: "c"},
		{file: "keyfile = a.key", args: "--key " + files["b.key"], want: "b"},
		{file: "keyring = absent, loop, a/x, ., b, c", want: "b"},
		{file: "keyring = mixed", want: "a"},
		{file: "keyring = mixed", args: "--id none", want: "mixed:2: client.none: key is empty"},
		{file: "keyring = absent, loop", want: "no keyring for client.admin: open loop: too many levels of symbolic links"},
		// Ceph looks no further than the first keyring that it can open.
		{file: "keyring = stranger, a", want: "stranger has no key for client.admin"},
		{file: "keyring = junk, a", want: "junk:1: want NAME = VALUE, a [section] or a comment"},
	} {
		t.Setenv("CEPH_KEYRING", c.env)
		t.Setenv("CEPH_ARGS", c.args)
		if err := os.WriteFile("ceph.conf", []byte(c.file), 0o600); err != nil {
			t.Fatal(err)
		}
		conf, err := cephconf.Load("loop,ceph.conf", cephx.Name{})
		if err != nil {
			t.Fatal(err)
		}
		key, err := conf.Key()
		got := keys[key.Base64()]
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestUnusableKeyLeavesTheOthers(t *testing.T) {
	keyring, err := cephconf.ParseKeyring([]byte("[client.none]\nkey = AAAAAAAAAAAAAAAA\n[client.a\\]\\#b]\nkey = "+sampleKey), "k")
	if err != nil || keyring[cephx.Name{Type: entity.TypeClient, ID: "a]#b"}].Key.Base64() != sampleKey ||
		keyring[cephx.Name{Type: entity.TypeClient, ID: "none"}].Key.Type() != 0 {
		t.Errorf("got %v, %v", keyring, err)
	}
}

func FuzzArgs(f *testing.F) {
	for args := range argsAsInCeph {
		f.Add(args)
	}
	f.Fuzz(func(t *testing.T, args string) {
		if strings.Contains(args, "\x00") {
			return
		}
		t.Setenv("CEPH_ARGS", args)
		c, err := cephconf.Load("testdata/ceph.conf", cephx.Name{})
		if err != nil && !strings.HasPrefix(err.Error(), "CEPH_ARGS: ") {
			t.Fatalf("the error does not name the variable: %v", err)
		}
		if err == nil && !c.Name().Type.Valid() {
			t.Fatalf("the name is %v", c.Name())
		}
	})
}
