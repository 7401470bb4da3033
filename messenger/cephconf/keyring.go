package cephconf

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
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
// An entity whose key is unusable gets the zero Key; that is an error only if no key is usable.
func ParseKeyring(data []byte, path string) (cephx.Keyring, error) {
	keyring, unusable, err := parseKeyring(data, path)
	if err != nil {
		return nil, err
	}
	for _, entry := range keyring {
		if entry.Key.Type() != 0 {
			return keyring, nil
		}
	}
	if len(unusable) > 0 {
		return nil, unusable[0].err
	}
	return keyring, nil
}

type unusableKey struct {
	owner cephx.Name
	err   error
}

func parseKeyring(data []byte, path string) (keyring cephx.Keyring, unusable []unusableKey, err error) {
	f, err := parseINI(data, path)
	if err != nil {
		return nil, nil, err
	}
	keyring = cephx.Keyring{}
	for _, s := range f.settings {
		if s.section == "global" {
			continue
		}
		name, err := cephx.ParseName(s.section)
		if err != nil {
			return nil, nil, s.errorf("%w", err)
		}
		entry, option := keyring[name], canonical(s.name)
		switch service, isCaps := strings.CutPrefix(option, "caps_"); {
		case option == "key":
			if entry.Key, err = cephx.ParseKey(s.value); err != nil {
				unusable = append(unusable, unusableKey{name, s.errorf("%v: %w", name, err)})
			}
		case isCaps && entry.Caps == nil:
			entry.Caps = map[string]string{service: s.value}
		case isCaps:
			entry.Caps[service] = s.value
		case option != "auid" && option != "pending_key":
			return nil, nil, s.errorf("%v: want key = KEY or caps SERVICE = CAPS", name)
		}
		keyring[name] = entry
	}
	return keyring, unusable, nil
}

// Key returns the entity's key: from the option key, or from the file named by keyfile, or
// from the first readable keyring of those in --keyring, in $CEPH_KEYRING, in the file's
// option keyring, or in Ceph's default places. If there is none, the error matches
// [fs.ErrNotExist] or [fs.ErrPermission].
func (c *Config) Key() (cephx.Key, error) {
	options := []string{"key", "keyfile"}
	if c.arg("keyfile").isSet() && !c.arg("key").isSet() {
		slices.Reverse(options)
	}
	for _, option := range options {
		s, err := c.get(option)
		if err != nil {
			return cephx.Key{}, err
		}
		if s.value == "" {
			continue
		}
		key, err := readKey(option, s.value)
		if err != nil {
			return key, s.errorf("%w", err)
		}
		return key, nil
	}
	return c.keyFromKeyring()
}

func (c *Config) keyFromKeyring() (cephx.Key, error) {
	paths, err := c.keyringPaths()
	if err != nil {
		return cephx.Key{}, err
	}
	data, path, err := readFirst(splitPaths(paths))
	if err != nil {
		return cephx.Key{}, fmt.Errorf("no keyring for %v: %w%s", c.name, err, c.nearMiss("keyring"))
	}
	keyring, unusable, err := parseKeyring(data, path)
	if key := keyring[c.name].Key; err != nil || key.Type() != 0 {
		return key, err
	}
	for _, u := range slices.Backward(unusable) {
		if u.owner == c.name {
			return cephx.Key{}, u.err
		}
	}
	return cephx.Key{}, absentKey{path, c.name}
}

type absentKey struct {
	path string
	name cephx.Name
}

func (e absentKey) Error() string { return fmt.Sprintf("%s has no key for %v", e.path, e.name) }

func (absentKey) Unwrap() error { return fs.ErrNotExist }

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
	s.name, s.where = "keyring", cmp.Or(s.where, c.file.path)
	switch list := os.Getenv("CEPH_KEYRING"); {
	case err != nil:
		return "", err
	case list != "" && !c.arg("keyring").isSet():
		s.value = list
	case s.value == "" && c.name.Type == entity.TypeClient:
		s.value = defaultKeyrings
	case s.value == "":
		s.value = "${" + c.name.Type.String() + "_data}/keyring, " + defaultKeyrings
	}
	return c.expand(s, new(int))
}
