package cephconf

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

// A role is what one end is to the other, as Ceph's options name it: client, cluster or service.
// Monitors and managers have lists of modes of their own.
func role(own, peer entity.Type) (methods, modes string) {
	isMon := func(t entity.Type) bool { return t == entity.TypeMon || t == entity.TypeMgr }
	role := "cluster"
	switch {
	case own == entity.TypeClient:
		role = "client"
	case peer == entity.TypeClient, isMon(own) && !isMon(peer):
		role = "service"
	}
	if isMon(own) || isMon(peer) {
		return "auth_" + role + "_required", "ms_mon_" + role + "_mode"
	}
	return "auth_" + role + "_required", "ms_" + role + "_mode"
}

func defaultList(option string) string {
	switch {
	case option == "auth_client_required":
		return "cephx none"
	case strings.HasPrefix(option, "auth_"):
		return "cephx"
	case strings.HasPrefix(option, "ms_mon_"):
		return "secure crc"
	}
	return "crc secure"
}

// Terms returns what the options auth_*_required and ms_*_mode demand of the connections
// between a messenger of type own and a peer, and what those on signatures, CRCs, compression
// and RDMA say. An option that cannot be read gives an error, and counts as the strictest.
func (c *Config) Terms(own, peer entity.Type) (cephx.Terms, error) {
	methods, modes, err := c.lists(own, peer)
	if own != c.name.Type {
		// A daemon that acts as a client, as towards the monitors, keeps what it demands as a daemon.
		daemonMethods, daemonModes, daemonErr := c.lists(c.name.Type, peer)
		if daemonMethods.demand == cephx.Always && methods.demand != cephx.Never {
			methods = daemonMethods
		}
		if daemonModes.demand == cephx.Always {
			modes = daemonModes
		}
		err = cmp.Or(err, daemonErr)
	}
	terms := cephx.Terms{Authentication: methods.demand, Encryption: modes.demand, Source: methods.source + "; " + modes.source}
	err = cmp.Or(err, c.readChecks(&terms, own, peer), c.readCompression(&terms, peer), c.readStack(&terms, own, peer))
	return terms, err
}

// A list is one option's methods or modes.
type list struct {
	demand cephx.Demand
	source string
}

func (c *Config) lists(own, peer entity.Type) (methods, modes list, err error) {
	methodsOption, modesOption := role(own, peer)
	if old, err := c.safeguard("auth_supported"); old.value != "" || err != nil {
		methodsOption = "auth_supported" // It replaces all three.
	}
	methods, methodsErr := c.list(methodsOption, "cephx", "none")
	modes, modesErr := c.list(modesOption, "secure", "crc")
	return methods, modes, cmp.Or(methodsErr, modesErr)
}

func (c *Config) list(option, strong, weak string) (list, error) {
	s, err := c.safeguard(option)
	if !s.isSet() {
		s = setting{name: option, value: defaultList(option), where: "Ceph's defaults"}
	}
	l := list{cephx.Always, fmt.Sprintf("%s = %s, from %s", option, s.value, s.where)}
	if err != nil {
		return l, err
	}
	words := strings.FieldsFunc(s.value, isSeparator)
	if slices.Contains(words, "cephx") { // Like a Ceph that was built without Kerberos.
		words = slices.DeleteFunc(words, func(word string) bool { return word == "gss" })
	}
	if len(words) == 0 {
		return l, s.errorf("%s is empty, which allows no connection: list %s or %s, or remove it", s.name, strong, weak)
	}
	if err := s.checkWords(words, strong, weak); err != nil {
		return l, err
	}
	switch {
	case !slices.Contains(words, strong):
		l.demand = cephx.Never
	case words[0] == weak:
		l.demand = cephx.IfRequired
	case slices.Contains(words, weak):
		l.demand = cephx.IfPossible
	}
	return l, nil
}
