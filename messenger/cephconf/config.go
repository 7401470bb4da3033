// Package cephconf reads ceph.conf, $CEPH_ARGS and keyrings, as Ceph's own tools read
// them. Every error about a file's contents starts with its path and line.
package cephconf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
)

// A Config is Ceph's options as one entity sees them. The first of these that sets an
// option counts: the command line, $CEPH_ARGS, the file's section of the entity, that of
// its type, [global], and the monitors. A Config never changes.
type Config struct {
	args    []setting // Of two, the later counts.
	file    iniFile
	central map[string]string
	name    cephx.Name
	cluster string
}

// Name returns the entity that the configuration was read for.
func (c *Config) Name() cephx.Name { return c.name }

// WithCentral returns c with the options that the monitors hold for the entity, in place
// of any earlier ones.
func (c *Config) WithCentral(options map[string]string) *Config {
	with := *c
	with.central = maps.Clone(options)
	return &with
}

// Get returns an option's value with its variables, such as $cluster and $name,
// filled in, or "" if it is not set. Spaces, dashes and underscores in
// an option's name are the same.
func (c *Config) Get(option string) (string, error) {
	s, err := c.get(canonical(option))
	return s.value, err
}

// FSID returns the cluster's id, which is zero if it is not given.
func (c *Config) FSID() (denc.UUID, error) {
	s, err := c.safeguard("fsid")
	if err != nil || s.value == "" {
		return denc.UUID{}, err
	}
	id, err := denc.ParseUUID(s.value)
	if err != nil {
		return id, s.errorf("fsid: %w", err)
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
	if err := s.checkWords(words, allowed...); err != nil {
		return nil, err
	}
	return words, nil
}

func (s setting) checkWords(words []string, allowed ...string) error {
	for _, word := range words {
		if !slices.Contains(allowed, word) {
			return s.errorf("%s: %q is not one of %s", s.name, word, strings.Join(allowed, ", "))
		}
	}
	return nil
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
// which Ceph ignores has turned a check off.
func (c *Config) safeguard(option string) (setting, error) {
	found, err := c.get(option)
	if err != nil || c.arg(option).isSet() {
		return found, err
	}
	for _, s := range c.file.settings {
		section := slices.IndexFunc(c.sections(), func(name string) bool { return isMisspelt(s.section, name) })
		switch {
		case !strings.EqualFold(canonical(s.name), option) || found.isSet() && s.value == found.value:
		case section >= 0:
			return found, s.errorf("Ceph ignores %s in [%s], since case and spaces count: write [%s], or remove the line", s.name, s.section, c.sections()[section])
		case canonical(s.name) != option && slices.Contains(c.sections(), s.section):
			return found, s.errorf("Ceph ignores %s, since case counts: write %s, or remove the line", s.name, option)
		}
	}
	return found, nil
}

// isMisspelt does not fold the case of an id: client.Admin is an entity of its own.
func isMisspelt(section, want string) bool {
	kind, id, dotted := strings.Cut(strings.TrimSpace(section), ".")
	if kind = strings.ToLower(kind); dotted {
		kind += "." + id
	}
	return section != want && kind == want
}

// find returns the setting that applies, which is not set if there is none.
func (c *Config) find(option string) (setting, error) {
	if s := c.arg(option); s.isSet() {
		return s, nil
	}
	s, err := c.inFile(option)
	if value, ok := c.central[option]; ok && !s.isSet() {
		s = setting{name: option, value: value, where: fromMonitors}
	}
	return cmp.Or(s, c.arg(defaultPrefix+option)), err
}

func (c *Config) arg(option string) setting {
	for _, s := range slices.Backward(c.args) {
		if s.name == option {
			return s
		}
	}
	return setting{}
}

func (c *Config) inFile(option string) (setting, error) {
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
	if plain := last(func(name string) bool { return name == option }); plain.isSet() && plain.value != found.value {
		return setting{}, found.errorf("%s contradicts line %d, which Ceph prefers because it ignores names with dashes: remove one", found.name, plain.line)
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
