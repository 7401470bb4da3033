// Package cephconf reads ceph.conf and keyrings, as Ceph's own tools read them.
// Every error about a file's contents starts with its path and line.
package cephconf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

const defaultPaths = "/etc/ceph/$cluster.conf, $home/.ceph/$cluster.conf, $cluster.conf"

// defaults are Ceph's, for the options that lead to a key.
var defaults = map[string]string{
	"run_dir":  "/var/run/ceph",
	"mon_data": "/var/lib/ceph/mon/$cluster-$id",
	"osd_data": "/var/lib/ceph/osd/$cluster-$id",
	"mds_data": "/var/lib/ceph/mds/$cluster-$id",
	"mgr_data": "/var/lib/ceph/mgr/$cluster-$id",
}

// A Config is a ceph.conf as one entity sees it: its own section first, then
// that of its type, then [global].
type Config struct {
	file    iniFile
	name    cephx.Name
	cluster string
}

// Load reads the file at path for the entity name. With an empty path it takes the
// first file that exists of those in $CEPH_CONF, or else of /etc/ceph/ceph.conf,
// ~/.ceph/ceph.conf and ./ceph.conf. The zero name means client.admin.
func Load(path string, name cephx.Name) (*Config, error) {
	c := newConfig(&iniFile{path: "CEPH_CONF"}, name, "ceph")
	candidates := []string{path}
	if path == "" {
		list, err := c.expand(setting{value: cmp.Or(os.Getenv("CEPH_CONF"), defaultPaths)}, new(int))
		if err != nil {
			return nil, err
		}
		candidates = splitPaths(list)
	}
	data, found, err := readFirst(candidates)
	if err != nil {
		return nil, fmt.Errorf("no Ceph configuration: %w", err)
	}
	return Parse(data, found, name)
}

// Parse reads a configuration from data. Path appears in errors, and a base name
// such as backup.conf sets $cluster to backup. The zero name means client.admin.
func Parse(data []byte, path string, name cephx.Name) (*Config, error) {
	f, err := parseINI(data, path)
	if err != nil {
		return nil, err
	}
	cluster, ok := strings.CutSuffix(filepath.Base(path), ".conf")
	if !ok {
		cluster = "ceph"
	}
	return newConfig(f, name, cluster), nil
}

func newConfig(f *iniFile, name cephx.Name, cluster string) *Config {
	return &Config{*f, cmp.Or(name, cephx.Name{Type: entity.TypeClient, ID: "admin"}), cluster}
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

func readFirst(paths []string) (data []byte, path string, err error) {
	for _, path := range paths {
		if data, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
			return data, path, err
		}
	}
	return nil, "", fmt.Errorf("%w: %s", fs.ErrNotExist, strings.Join(paths, ", "))
}

// Name returns the entity that the configuration was read for.
func (c *Config) Name() cephx.Name { return c.name }

// Get returns an option's value with its variables, such as $cluster and $name,
// filled in, or "" if the file does not set it. Spaces, dashes and underscores in
// an option's name are the same.
func (c *Config) Get(option string) (string, error) {
	s, err := c.get(canonical(option))
	return s.value, err
}

// FSID returns the cluster's id, which is zero if the file does not give it.
func (c *Config) FSID() (denc.UUID, error) {
	s, err := c.safeguard("fsid")
	if err != nil || s.value == "" {
		return denc.UUID{}, err
	}
	id, err := denc.ParseUUID(s.value)
	if err != nil {
		return id, c.file.errorAt(s.line, "fsid: %w", err)
	}
	return id, nil
}

// Choices returns the words of a list-valued option, such as "secure crc" for
// ms_mon_client_mode, or nil if it is not set. Each must be one of allowed.
func (c *Config) Choices(option string, allowed ...string) ([]string, error) {
	s, err := c.safeguard(canonical(option))
	if err != nil || s.value == "" {
		return nil, err
	}
	words := strings.FieldsFunc(s.value, isSeparator)
	for _, word := range words {
		if !slices.Contains(allowed, word) {
			return nil, c.file.errorAt(s.line, "%s: %q is not one of %s", s.name, word, strings.Join(allowed, ", "))
		}
	}
	return words, nil
}

func canonical(option string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(option), "_"), "-", "_")
}

func (c *Config) get(option string) (s setting, err error) {
	if s, err = c.find(option); err == nil {
		s.value, err = c.expand(s, new(int))
	}
	return s, err
}

// safeguard is get for an option whose absence is no error, and so would hide that a line
// in the wrong case has turned a check off.
func (c *Config) safeguard(option string) (setting, error) {
	found, err := c.get(option)
	if err != nil || found.line != 0 {
		return found, err
	}
	for _, s := range c.file.settings {
		if strings.EqualFold(canonical(s.name), option) && slices.Contains(c.sections(), s.section) {
			return found, c.file.errorAt(s.line, "Ceph ignores %s, since case counts: write %s, or remove the line", s.name, option)
		}
	}
	return found, nil
}

// find returns the setting that applies, whose line is 0 if there is none.
func (c *Config) find(option string) (setting, error) {
	last := func(matches func(name string) bool) setting {
		for _, section := range c.sections() {
			for _, s := range slices.Backward(c.file.settings) {
				if s.section == section && matches(s.name) {
					return s
				}
			}
		}
		return setting{}
	}
	found := last(func(name string) bool { return canonical(name) == option })
	// Ceph documents dashes, and then ignores such lines in a file.
	if plain := last(func(name string) bool { return name == option }); plain.line != 0 && plain.value != found.value {
		return setting{}, c.file.errorAt(found.line, "%s contradicts line %d, which Ceph prefers because it ignores names with dashes: remove one", found.name, plain.line)
	}
	return found, nil
}

func (c *Config) sections() []string {
	return []string{c.name.String(), c.name.Type.String(), "global"}
}

// nearMiss points at a line that was probably meant to set option, for an error about its absence.
func (c *Config) nearMiss(option string) string {
	for _, s := range c.file.settings {
		if strings.EqualFold(canonical(s.name), option) && (canonical(s.name) != option || !slices.Contains(c.sections(), s.section)) {
			return fmt.Sprintf(" (line %d has %s in [%s], but case and spaces count, and only [%s] apply)",
				s.line, s.name, s.section, strings.Join(c.sections(), "], ["))
		}
	}
	return ""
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
			return "", c.file.errorAt(s.line, "%s: its variables refer to each other without end", s.name)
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
	case s.line == 0 && name == "host":
		host, err := os.Hostname()
		host, _, _ = strings.Cut(host, ".")
		return host, true, err
	case s.line == 0:
		if s.value, known = defaults[name]; !known {
			return "", false, nil
		}
	}
	value, err = c.expand(s, expansions)
	return value, true, err
}
