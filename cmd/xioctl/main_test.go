package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// The tests against real monitors are in test/interop.

const descriptions = `{
"cmd0": {"sig": ["osd", "pool"], "perm": "r"},
"cmd1": {"sig": ["osd", "pool", "create", {"name": "pool", "type": "CephPoolname"},
	{"name": "pg_num", "type": "CephInt", "req": "false"},
	{"name": "pool_type", "type": "CephChoices", "strings": "replicated|erasure", "req": false}], "perm": "rw"},
"cmd2": {"sig": ["osd", "out", {"name": "ids", "type": "CephString", "n": "N"}, {"name": "sure", "type": "CephBool", "req": false}]},
"cmd3": {"sig": ["osd", "find", {"name": "id", "type": "CephOsdName"}], "perm": "r"},
"cmd4": {"sig": ["pg", "dump"], "flags": 8}}`

func TestWordsBecomeNamedArguments(t *testing.T) {
	for words, want := range map[string]string{
		"osd pool create a=b 8 erasure":  `osd pool create {"pg_num":8,"pool":"a=b","pool_type":"erasure"} false`,
		"osd pool create erasure pool=p": `osd pool create {"pool":"p","pool_type":"erasure"} false`,
		"osd out 1 2 sure=true":          `osd out {"ids":["1","2"],"sure":true} false`,
		"osd find osd.3":                 `osd find {"id":3} true`,
		"osd find x":                     `osd find: id is "x", which is not a CephOsdName`,
		"osd pool create":                "osd pool create: the argument pool is missing",
		"osd pool create p 8 fast":       `osd pool create: "fast" fits no argument`,
		"pg dump":                        "pg dump: this is a manager command, and those are not supported",
	} {
		cmd, err := parseCommand([]byte(descriptions), strings.Fields(words))
		got := fmt.Sprint(err)
		if err == nil {
			args, _ := json.Marshal(cmd.Args)
			got = fmt.Sprintf("%s %s %t", cmd.Prefix, args, cmd.Repeatable)
		}
		if got != want {
			t.Errorf("%s: got %s", words, got)
		}
	}
}

func TestWrongCalls(t *testing.T) {
	for args, want := range map[string]string{
		"ceph":                           "2 xioctl: expected",
		"ceph --mode fast status":        "2 xioctl: --mode must be one of",
		"ceph -n admin status":           `2 xioctl: entity name "admin"`,
		"ceph -c testdata/absent status": "1 xioctl: no Ceph configuration: file does not exist: testdata/absent",
	} {
		var out strings.Builder
		status := run(t.Context(), strings.Fields(args), console{nil, &out, &out})
		if got := fmt.Sprint(status, " ", &out); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s", args, got)
		}
	}
}

func FuzzParseCommand(f *testing.F) {
	f.Add(descriptions, "osd pool create p 8")
	f.Fuzz(func(t *testing.T, descriptions, words string) {
		if cmd, err := parseCommand([]byte(descriptions), strings.Split(words, " ")); err == nil && cmd.Prefix == "" {
			t.Fatal("a command without a name")
		}
	})
}
