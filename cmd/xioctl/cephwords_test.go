package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

const descriptions = `{
"cmd0": {"sig": ["osd", "pool"], "perm": "r"},
"cmd1": {"sig": ["osd", "pool", "create", {"name": "pool", "type": "CephPoolname"},
	{"name": "pg_num", "type": "CephInt", "range": "0", "req": "false"},
	{"name": "pool_type", "type": "CephChoices", "strings": "replicated|erasure", "req": false},
	{"name": "profile", "type": "CephString", "goodchars": "[A-Za-z0-9-_.]", "req": false},
	{"name": "rule", "type": "CephString", "req": false},
	{"name": "size", "type": "CephInt", "req": false, "positional": false}], "perm": "rw"},
"cmd2": {"sig": ["osd", "out", {"name": "ids", "type": "CephString", "n": "N"}, {"name": "be_sure", "type": "CephBool", "req": false}]},
"cmd3": {"sig": ["osd", "find", {"name": "id", "type": "CephOsdName"}], "perm": "r"},
"cmd4": {"sig": ["pg", "dump"], "flags": 8},
"cmd5": {"sig": ["set", {"name": "key", "type": "CephString"}, {"name": "val", "type": "CephString", "req": false}]},
"cmd6": {"sig": ["weigh"]},
"cmd7": {"sig": ["weigh", {"name": "weights", "type": "CephFloat", "range": "0.0|1.0", "n": "N"}]},
"cmd8": {"sig": ["gone"], "flags": 2},
"cmd9": {"sig": ["pg", {"name": "pgid", "type": "CephPgid"}, "query"]}}`

func TestWordsBecomeNamedArguments(t *testing.T) {
	for words, want := range map[string]string{
		"osd pool create a=b 8 erasure":     `osd pool create {"pg_num":8,"pool":"a=b","pool_type":"erasure"}`,
		"osd pool create p 0x10":            `osd pool create {"pg_num":16,"pool":"p"}`,
		"osd pool create p pg_num=4 size=2": `osd pool create {"pg_num":4,"pool":"p","size":2}`,
		"osd pool create p pg_num=4":        `osd pool create {"pg_num":4,"pool":"p"}`,
		"osd pool create p pg_num=x":        `osd pool create: pg_num is "x", which is not a CephInt`,
		"osd pool create erasure pool=p":    `osd pool create {"pool":"p","pool_type":"erasure"}`,
		"osd pool create --size 2 p":        `osd pool create {"pool":"p","size":2}`,
		"osd pool create p --pg-num=010":    `osd pool create: pg_num is "010", and could be octal or decimal: leave the leading zero out`,
		"osd pool create p 8 erasure a b 2": `osd pool create: "2" fits no argument`,
		"osd pool create":                   "osd pool create: the argument pool is missing",
		"osd pool create p --size":          "osd pool create: --size needs a value",
		"osd out 1,2 3 --be-sure":           `osd out {"be_sure":true,"ids":["1,2","3"]}`,
		"osd out --ids=1,2 3":               `osd out {"ids":["1","2","3"]}`,
		"osd out 1 be_sure=true":            `osd out {"ids":["1","be_sure=true"]}`,
		"osd find osd.3":                    `osd find {"id":3} repeatable`,
		"osd find id=3":                     `osd find {"id":3} repeatable`,
		"osd find x":                        `osd find: id is "x", which is not a CephOsdName`,
		"set k val=ue":                      `set {"key":"k","val":"val=ue"}`,
		"set k key=v":                       `set {"key":"k","val":"key=v"}`,
		"set --key k v":                     `set {"key":"k","val":"v"}`,
		"set k --vale":                      "set: it has no flag --vale (a value that starts with -- must follow a lone --)",
		"set k -- --vale":                   `set {"key":"k","val":"--vale"}`,
		"weigh":                             `weigh {}`,
		"weigh 1,.5":                        `weigh {"weights":[1,0.5]}`,
		"weigh 1.5":                         `weigh: weights is "1.5", and must be at most 1.0`,
		"weigh nan":                         `weigh: weights is "nan", which is not a CephFloat`,
		"pg dump":                           "pg dump {} manager",
		"pg 1.a query":                      `pg query {"pgid":"1.a"}`,
		"gone":                              "gone: no such command",
	} {
		cmd, forManager, err := parseCommand([]byte(descriptions), newCommandLine(strings.Fields(words)))
		got := fmt.Sprint(err)
		if err == nil {
			args, _ := json.Marshal(cmd.Args)
			got = fmt.Sprintf("%s %s%s%s", cmd.Prefix, args, map[bool]string{true: " repeatable"}[cmd.Repeatable], map[bool]string{true: " manager"}[forManager])
		}
		if got != want {
			t.Errorf("%s: got %s", words, got)
		}
	}
}

func TestCephFlagsStandAnywhere(t *testing.T) {
	for args, want := range map[string]string{
		"auth get -o - x --user=ro -fplain":        `["auth" "get" "x"] - ro`,
		"-o f set k -1 --force -x caf\xe9":         `["set" "k" "-1" "--force" "-x" "caf\xe9"] f `,
		"set -- -o a,b --":                         `["set" "--" "-o" "a,b" "--"]  `,
		"--id a tell osd.0 injectargs --id b -o c": `["tell" "osd.0" "--" "injectargs" "--id" "b" "-o" "c"]  a`,
	} {
		var parsed commands
		parser := kong.Must(&parsed)
		_, err := parser.Parse(cephFlagsFirst(parser.Model, strings.Split("ceph "+args, " ")))
		if c := parsed.Ceph; err != nil || fmt.Sprintf("%q %s %s", c.Words, c.OutFile, c.ID) != want {
			t.Errorf("%s: got %+v, %v", args, c, err)
		}
	}
}

func FuzzParseCommand(f *testing.F) {
	f.Add(descriptions, "osd pool create p 8 --size=2 rule=r")
	f.Fuzz(func(t *testing.T, descriptions, words string) {
		if cmd, _, err := parseCommand([]byte(descriptions), newCommandLine(strings.Split(words, " "))); err == nil && (cmd.Prefix == "" || cmd.Args == nil) {
			t.Fatalf("got %+v", cmd)
		}
	})
}
