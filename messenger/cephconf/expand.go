package cephconf

import (
	"os"
	"strconv"
	"strings"
)

// defaults are Ceph's, for the options that lead to a key.
var defaults = map[string]string{
	"run_dir":  "/var/run/ceph",
	"mon_data": "/var/lib/ceph/mon/$cluster-$id",
	"osd_data": "/var/lib/ceph/osd/$cluster-$id",
	"mds_data": "/var/lib/ceph/mds/$cluster-$id",
	"mgr_data": "/var/lib/ceph/mgr/$cluster-$id",
}

// maxExpansions ends loops, and values that double at every step.
const maxExpansions = 256

// expand fills in $variable and ${variable}. As in Ceph, an unknown one stays as it is.
func (c *Config) expand(s setting, expansions *int) (string, error) {
	var out strings.Builder
	for rest := s.value; ; {
		before, after, found := strings.Cut(rest, "$")
		if out.WriteString(before); !found {
			return out.String(), nil
		}
		tail := strings.TrimLeft(after, "abcdefghijklmnopqrstuvwxyz_")
		variable := after[:len(after)-len(tail)]
		if braced, ok := strings.CutPrefix(after, "{"); ok && strings.Contains(braced, "}") {
			variable, tail, _ = strings.Cut(braced, "}")
		}
		if *expansions++; *expansions > maxExpansions {
			return "", s.errorf("%s: its variables refer to each other without end", s.name)
		}
		value, known, err := c.variable(variable, expansions)
		if err != nil {
			return "", err
		}
		if !known {
			value = "$" + after[:len(after)-len(tail)]
		}
		out.WriteString(value)
		rest = tail
	}
}

func (c *Config) variable(name string, expansions *int) (value string, known bool, err error) {
	switch name {
	case "cluster":
		return c.cluster, true, nil
	case "name":
		return c.name.String(), true, nil
	case "type":
		return c.name.Type.String(), true, nil
	case "id", "num":
		return c.name.ID, true, nil
	case "pid":
		return strconv.Itoa(os.Getpid()), true, nil
	case "home":
		return os.Getenv("HOME"), true, nil
	}
	s, err := c.find(name)
	switch {
	case err != nil:
		return "", false, err
	case !s.isSet() && name == "host":
		host, err := os.Hostname()
		host, _, _ = strings.Cut(host, ".")
		return host, true, err
	case !s.isSet():
		if s.value, known = defaults[name]; !known {
			return "", false, nil
		}
		s.name, s.where = name, c.file.path
	}
	value, err = c.expand(s, expansions)
	return value, true, err
}
