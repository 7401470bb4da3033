package cephconf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

const defaultPaths = "/etc/ceph/$cluster.conf, $home/.ceph/$cluster.conf, $cluster.conf"

var defaultName = cephx.Name{Type: entity.TypeClient, ID: "admin"}

// Load reads the file at path for the entity name, and the options in $CEPH_ARGS, which
// override the file's. An empty path and the zero name are taken from $CEPH_ARGS too.
// Failing that, the name is client.admin, and the file is the first readable one of those
// in $CEPH_CONF, or else of /etc/ceph/ceph.conf, ~/.ceph/ceph.conf and ./ceph.conf.
func Load(path string, name cephx.Name) (*Config, error) {
	var given []setting
	if path != "" {
		given = append(given, setting{name: "conf", value: path, where: fromArgs})
	}
	if name != (cephx.Name{}) {
		given = append(given, setting{name: "name", value: name.String(), where: fromArgs})
	}
	return load(given)
}

// LoadArgs is Load for a program that takes Ceph's flags, such as -c, --id, -k, -m and
// --ms-client-mode. They override $CEPH_ARGS. It returns the words that are not about
// identity, authentication, encryption or the cluster, and all from "--" on.
func LoadArgs(args []string) (conf *Config, rest []string, err error) {
	given, rest, err := parseArgs(args)
	if err != nil {
		return nil, nil, err
	}
	conf, err = load(given)
	return conf, rest, err
}

func load(given []setting) (*Config, error) {
	inherited, err := parseEnv(os.Getenv(fromEnv))
	if err != nil {
		return nil, err
	}
	c := &Config{file: iniFile{path: "no ceph.conf"}, args: append(inherited, given...)}
	if c.name, err = nameIn(c.args); err != nil {
		return nil, err
	}
	cluster := c.arg("cluster").value
	c.cluster = cmp.Or(cluster, "ceph")

	chosen := cmp.Or(c.arg("conf").value, os.Getenv("CEPH_CONF"))
	if chosen == "" && c.arg("no_config_file").isSet() {
		return c, nil
	}
	list, err := c.expand(setting{name: "conf", value: cmp.Or(chosen, defaultPaths), where: "CEPH_CONF"}, new(int))
	if err != nil {
		return nil, err
	}
	candidates := splitPaths(list)
	if path := c.arg("conf").value; path != "" && !slices.Contains(candidates, path) {
		candidates = slices.Insert(candidates, 0, path) // A file's own name may hold a comma or a $.
	}
	data, path, err := readFirst(candidates)
	switch {
	case chosen == "" && errors.Is(err, fs.ErrNotExist) && c.argsNameMonitors():
		return c, nil
	case err != nil:
		return nil, fmt.Errorf("no Ceph configuration: %w", err)
	}
	f, err := parseINI(data, path)
	if err != nil {
		return nil, err
	}
	if c.file = *f; c.arg("conf").value != "" { // Ceph takes no cluster's name from $CEPH_CONF.
		c.cluster = cmp.Or(cluster, clusterOf(path))
	}
	return c, nil
}

// nameIn applies --name and --id in their order, as Ceph does.
func nameIn(args []setting) (name cephx.Name, err error) {
	name = defaultName
	for _, s := range args {
		switch s.name {
		case "id":
			name.ID = s.value
		case "name":
			if name, err = cephx.ParseName(s.value); err != nil {
				return name, s.errorf("%w", err)
			}
		}
	}
	return name, nil
}

func (c *Config) argsNameMonitors() bool {
	return slices.ContainsFunc([]string{"mon_host", "mon_host_override", "monmap", "mon_dns_srv_name"},
		func(option string) bool { return c.arg(option).value != "" })
}

// Parse reads a configuration from data, and not $CEPH_ARGS. Path appears in errors, and a
// base name such as backup.conf sets $cluster to backup. The zero name means client.admin.
func Parse(data []byte, path string, name cephx.Name) (*Config, error) {
	f, err := parseINI(data, path)
	if err != nil {
		return nil, err
	}
	return &Config{file: *f, name: cmp.Or(name, defaultName), cluster: clusterOf(path)}, nil
}

func clusterOf(path string) string {
	if cluster, ok := strings.CutSuffix(filepath.Base(path), ".conf"); ok {
		return cluster
	}
	return "ceph"
}

func isSeparator(r rune) bool { return strings.ContainsRune(",; \t", r) }

// splitPaths cuts a list as Ceph does, but first offers the whole as one path with spaces.
func splitPaths(list string) []string {
	paths := strings.FieldsFunc(list, isSeparator)
	if len(paths) != 1 && !strings.ContainsAny(list, ",;") {
		return append([]string{list}, paths...)
	}
	return paths
}

// readFirst passes over the files that cannot be read. If that is all of them, it
// reports the first that exists.
func readFirst(paths []string) (data []byte, path string, err error) {
	var unreadable error
	for _, path := range paths {
		if data, err = os.ReadFile(path); err == nil {
			return data, path, nil
		}
		if unreadable == nil && !errors.Is(err, fs.ErrNotExist) {
			unreadable = err
		}
	}
	return nil, "", cmp.Or(unreadable, fmt.Errorf("%w: %s", fs.ErrNotExist, strings.Join(paths, ", ")))
}
