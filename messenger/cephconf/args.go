package cephconf

import (
	"slices"
	"strings"
)

// Where the settings come from that are in no file.
const (
	fromArgs     = "the command line"
	fromEnv      = "CEPH_ARGS"
	fromMonitors = "the monitors' configuration"
)

// ownOptions are those that this package acts on. Each takes a value.
var ownOptions = []string{
	"conf", "cluster", "name", "id", "key", "keyfile", "keyring",
	"fsid", "mon_host", "mon_host_override", "monmap", "mon_dns_srv_name",
	"auth_supported", "auth_client_required", "auth_cluster_required", "auth_service_required",
	"ms_client_mode", "ms_cluster_mode", "ms_service_mode", "ms_mon_client_mode", "ms_mon_cluster_mode", "ms_mon_service_mode",
}

// ownSwitches take no value.
var ownSwitches = []string{"no_config_file", "no_mon_config"}

var aliases = map[string]string{
	"-c": "conf", "-n": "name", "-k": "keyring", "-K": "keyfile", "-m": "mon_host", "-M": "monmap", "-f": "format", "--user": "id",
}

// defaultPrefix makes an option's value the one of last resort, as in --default-log-file.
const defaultPrefix = "default_"

// splitFlag reads --NAME, --NAME=VALUE and their short forms. The name is empty for any other word.
func splitFlag(word string) (name, value string, hasValue bool) {
	flag, value, hasValue := strings.Cut(word, "=")
	if name, ok := aliases[flag]; ok {
		return name, value, hasValue
	}
	if long, ok := strings.CutPrefix(flag, "--"); ok {
		return strings.ReplaceAll(long, "-", "_"), value, hasValue
	}
	return "", "", false
}

// ownFlag reads the first of words if it is an option that this package acts on, and
// returns how many words that took.
func ownFlag(words []string, where string) (s setting, taken int, err error) {
	name, value, hasValue := splitFlag(words[0])
	s = setting{name: name, value: value, where: where}
	switch {
	case slices.Contains(ownSwitches, name):
	case !slices.Contains(ownOptions, strings.TrimPrefix(name, defaultPrefix)):
		return setting{}, 0, nil
	case !hasValue && len(words) == 1:
		return setting{}, 0, s.errorf("%s needs a value", words[0])
	case !hasValue:
		s.value = words[1]
		return s, 2, nil
	}
	return s, 1, nil
}

// otherFlag reads any other option. Without Ceph's table of them, only the next word
// tells a switch from an option with a value.
func otherFlag(words []string) (s setting, taken int, err error) {
	name, value, hasValue := splitFlag(words[0])
	s = setting{name: name, value: value, where: fromEnv}
	lower := strings.ToLower(name)
	switch negated, isNegated := strings.CutPrefix(name, "no_"); {
	case !isFlag(words[0]): // It is not quoted, since it may be a key.
		return s, 0, s.errorf("a word belongs to no option: a value cannot hold blanks, even in quotes, so write a list with commas")
	case lower == "user" || slices.Contains(ownOptions, lower):
		return s, 0, s.errorf("Ceph ignores --%s, since case counts: write --%s", name, lower)
	case hasValue:
	case isNegated && !slices.Contains(ownOptions, negated):
		s.name, s.value = negated, "false"
	case len(words) > 1 && !isFlag(words[1]):
		s.value = words[1]
		return s, 2, nil
	default:
		s.value = "true"
	}
	return s, 1, nil
}

// parseArgs returns the options that this package acts on, and the other words.
func parseArgs(words []string) (settings []setting, rest []string, err error) {
	for len(words) > 0 && words[0] != "--" {
		s, taken, err := ownFlag(words, fromArgs)
		switch {
		case err != nil:
			return nil, nil, err
		case taken == 0:
			rest, words = append(rest, words[0]), words[1:]
		default:
			settings, words = append(settings, s), words[taken:]
		}
	}
	return settings, append(rest, words...), nil
}

// parseEnv reads $CEPH_ARGS, which Ceph splits at blanks whatever quotes it holds.
func parseEnv(text string) (settings []setting, err error) {
	for words := strings.Fields(text); len(words) > 0 && words[0] != "--"; {
		s, taken, err := ownFlag(words, fromEnv)
		if err == nil && taken == 0 {
			s, taken, err = otherFlag(words)
		}
		if err != nil {
			return nil, err
		}
		settings, words = append(settings, s), words[taken:]
	}
	return settings, nil
}

func isFlag(word string) bool {
	return len(word) > 1 && word[0] == '-' && (word[1] < '0' || word[1] > '9')
}
