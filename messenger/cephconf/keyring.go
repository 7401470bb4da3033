package cephconf

import (
	"fmt"
	"os"
	"strings"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

const defaultKeyrings = "/etc/ceph/$cluster.$name.keyring, /etc/ceph/$cluster.keyring, /etc/ceph/keyring, /etc/ceph/keyring.bin"

// LoadKeyring reads the keyring at path.
func LoadKeyring(path string) (cephx.Keyring, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParseKeyring(data, path)
}

// ParseKeyring reads a keyring from data. Path appears in errors, and no key does.
func ParseKeyring(data []byte, path string) (cephx.Keyring, error) {
	f, err := parseINI(data, path)
	if err != nil {
		return nil, err
	}
	keyring := cephx.Keyring{}
	for _, s := range f.settings {
		if s.section == "global" {
			continue
		}
		name, err := cephx.ParseName(s.section)
		if err != nil {
			return nil, f.errorAt(s.line, "%w", err)
		}
		entry, option := keyring[name], canonical(s.name)
		switch service, isCaps := strings.CutPrefix(option, "caps_"); {
		case option == "key":
			if entry.Key, err = cephx.ParseKey(s.value); err != nil {
				return nil, f.errorAt(s.line, "%v: %w", name, err)
			}
		case isCaps && entry.Caps == nil:
			entry.Caps = map[string]string{service: s.value}
		case isCaps:
			entry.Caps[service] = s.value
		case option != "auid" && option != "pending_key":
			return nil, f.errorAt(s.line, "%v: want key = KEY or caps SERVICE = CAPS", name)
		}
		keyring[name] = entry
	}
	return keyring, nil
}

// Key returns the entity's key: from the option key, or from the file named by
// keyfile, or from the first keyring that exists of those in $CEPH_KEYRING, in
// the option keyring, or in Ceph's default places.
func (c *Config) Key() (cephx.Key, error) {
	for _, option := range []string{"key", "keyfile"} {
		s, err := c.get(option)
		if err != nil {
			return cephx.Key{}, err
		}
		if s.value == "" {
			continue
		}
		key, err := readKey(option, s.value)
		if err != nil {
			return key, c.file.errorAt(s.line, "%w", err)
		}
		return key, nil
	}
	paths, err := c.keyringPaths()
	if err != nil {
		return cephx.Key{}, err
	}
	data, path, err := readFirst(splitPaths(paths))
	if err != nil {
		return cephx.Key{}, fmt.Errorf("no keyring for %v: %w%s", c.name, err, c.nearMiss("keyring"))
	}
	keyring, err := ParseKeyring(data, path)
	if err == nil && keyring[c.name].Key.Type() == 0 {
		err = fmt.Errorf("%s has no key for %v", path, c.name)
	}
	return keyring[c.name].Key, err
}

func readKey(option, value string) (cephx.Key, error) {
	if option == "keyfile" {
		data, err := os.ReadFile(value)
		if err != nil {
			return cephx.Key{}, err
		}
		value = strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	}
	return cephx.ParseKey(value)
}

func (c *Config) keyringPaths() (string, error) {
	s, err := c.find("keyring")
	switch fromEnv := os.Getenv("CEPH_KEYRING"); {
	case err != nil:
		return "", err
	case fromEnv != "":
		s.value = fromEnv
	case s.value == "" && c.name.Type == entity.TypeClient:
		s.value = defaultKeyrings
	case s.value == "":
		s.value = "${" + c.name.Type.String() + "_data}/keyring, " + defaultKeyrings
	}
	return c.expand(s, new(int))
}
